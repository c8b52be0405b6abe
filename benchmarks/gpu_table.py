"""Times builds on this machine's NVIDIA GPU beside onnxruntime-gpu, in microseconds."""

import contextlib
import statistics
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from command_line import harness
from gpu_models import FIVE, GPU_NETWORKS, write_network
from tabulate import tabulate

from tvm_harness.wire import tensors
from tvm_harness.wire.peers import ONNXRUNTIME_ON_CUDA, PeerRun, TimePeer
from tvm_harness.workers.log import Log
from tvm_harness.workers.peer_environment import PeerEnvironment
from tvm_harness.workers.worker import GENEROUS

TARGET = "--target=cuda"
COLUMNS = {
    "2-no-fast-math": "level 2",
    "fast-no-cuda-graph": "fast, no graph",
    "fast-no-OverlapLaunches": "fast, no overlap",
    "fast": "fast",
    "tuned": "tuned",
}
DEFAULT_PEER = replace(ONNXRUNTIME_ON_CUDA[1], name="TF32, no graph", tries_a_graph=False)
RATIO = "fast / fastest"


def gpu_table(results: Path, names: list[str], peer_python: str, tuning_seconds: float) -> str:
    files = {name: write_network(name, results) for name in names}
    untuned = [level for level in COLUMNS if level != "tuned"]
    # All the builds are made first, so that they use every core.
    harness(results, "check", *map(str, files.values()), TARGET, f"--opt-level={','.join(untuned)}")
    rows = {}
    for name, file in files.items():
        is_tuned = tuning_seconds > 0 and GPU_NETWORKS[name].batch > 1
        if is_tuned:
            harness(results, "tune", str(file), TARGET, f"--time={tuning_seconds}")
        rows[name] = _measure_row(
            results, file, list(COLUMNS) if is_tuned else untuned, peer_python
        )
        print(name, rows[name], file=sys.stderr, flush=True)
    table = [{"model": name} | row for name, row in rows.items()]
    if five := [row[RATIO] for name, row in rows.items() if name in FIVE and RATIO in row]:
        mean = statistics.geometric_mean(five)
        table.append({"model": f"Geometric mean of {len(five)} in float32 at batch 1", RATIO: mean})
    peers = [peer.name for peer in (*ONNXRUNTIME_ON_CUDA, DEFAULT_PEER)]
    columns = ["model", *COLUMNS.values(), *peers, RATIO]
    formats = [".2f" if column == RATIO else ".0f" for column in columns]
    return tabulate([map(row.get, columns) for row in table], columns, floatfmt=formats)


def _measure_row(
    results: Path, file: Path, levels: list[str], peer_python: str
) -> dict[str, float]:
    words = (TARGET, f"--opt-level={','.join(levels)}", f"--peer-python={peer_python}")
    found = harness(results, "bench", str(file), *words, "--budget=3")
    for line in (*found["not_timed"].items(), *found["not_measured"], *found["warnings"]):
        print(line, file=sys.stderr)
    builds = {COLUMNS[build["opt_level"]]: build for build in found["builds"]}
    row = {column: build["median_seconds"] * 1e6 for column, build in builds.items()}
    if "fast" not in builds or not builds["fast"]["peers"]:
        return row
    peers = {each["name"]: each["seconds"] * 1e6 for each in builds["fast"]["peers"]}
    peers[DEFAULT_PEER.name] = _time_the_default_peer(file, peer_python) * 1e6
    return row | peers | {RATIO: row["fast"] / min(peers.values())}


def _time_the_default_peer(file: Path, peer_python: str) -> float:
    """`bench` leaves out onnxruntime's default setting, which is slower than a graph's replay."""
    graph = onnx.load(file).graph
    weights = {each.name for each in graph.initializer}
    types = [value.type.tensor_type for value in graph.input if value.name not in weights]
    ones = [
        np.ones(
            [size.dim_value for size in each.shape.dim],
            onnx.helper.tensor_dtype_to_np_dtype(each.elem_type),
        )
        for each in types
    ]
    inputs = file.with_suffix(".inputs")
    tensors.write(inputs, ones)
    with (
        contextlib.closing(PeerEnvironment(peer_python)) as environment,
        Log() as log,
        environment.worker(log, GENEROUS) as worker,
    ):
        return worker.call(TimePeer(PeerRun(DEFAULT_PEER, file, inputs, threads=1)))
