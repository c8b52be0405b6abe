"""Measures the level `fast` and the searches of `tune`, as multiples of onnxruntime's latency.

`levels` times `fast` in several settings, and compares its compile time with level 3's.
`tuning` gives each search the same time. The search `stock` needs apache-tvm[meta-schedule].
`gpu` times `fast` on this machine's NVIDIA GPU, beside the onnxruntime-gpu of `--peer-python`.
`gpu-builds` needs no GPU. It counts the launches, and compares the compile time with level 2's.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from gpu_models import GPU_NETWORKS, write_network
from tabulate import tabulate

ROOT = Path(__file__).parents[1]
TOKENS = ["--dim=batch_size=1", "--dim=sequence_length=128"]
NETWORKS = {
    "ResNet-18": ["resnet18"],
    "MiniLM": ["minilm", *TOKENS, "--prepare=bind"],
    "YOLOv5s": ["yolov5s"],
    "Saliency": ["mobilenetv3_saliency"],
    "FSRCNN": ["fsrcnn"],
}
OTHERS = {
    "MiniLM, int8": ["minilm_int8", *TOKENS, "--prepare=bind"],
    "MiniLM, symbolic": ["minilm", *TOKENS],
    "MiniLM, 197 tokens": ["minilm", TOKENS[0], "--dim=sequence_length=197", "--prepare=bind"],
}
NATIVE = ["--target=native", "--threads=1"]
SETTINGS = {
    "native": NATIVE,
    "two threads": ["--target=native", "--threads=2"],
    "AVX2": ["--target=llvm -mcpu=haswell", "--threads=1"],
    "SSE2": ["--target=llvm", "--threads=1"],
}
# `fast` is no search, and gives the figure that the others start from.
SEARCHES = ("fast", "guided", "random", "stock")
GPU_LEVELS = {"2-no-fast-math": "level 2", "fast-no-cuda-graph": "fast, no graph", "fast": "fast"}


def harness(results: Path, *words: str) -> Any:
    command = [sys.executable, "-m", "tvm_harness", *words, f"--results={results}", "--json"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.stdout, done.stderr[-2000:]
    return json.loads(done.stdout)


def timed(results: Path, *words: str) -> Any:
    (case,) = harness(results, "check", *words, "--latency")["cases"]
    assert case["outcome"] == "pass", case["failure"]
    return case


def ratio_of(case: Any) -> float:
    measured = case["measurement"]
    return float(statistics.median(measured["samples"]) / measured["onnxruntime_seconds"])


def level_three_seconds(results: Path, model: list[str]) -> float:
    """TVM cannot build FSRCNN at level 3, so it is built without ConvertLayout."""
    level = "3-no-ConvertLayout" if model == NETWORKS["FSRCNN"] else "3"
    words = (*model, *NATIVE, f"--opt-level={level}", "--compile-only", "--no-cache")
    return float(harness(results, "check", *words)["cases"][0]["build"]["compile_seconds"])


def measure_levels(results: Path, name: str, settings: list[str]) -> dict[str, float]:
    model, row = (NETWORKS | OTHERS)[name], {}
    for setting in settings:
        is_native = setting == "native"
        words = (*model, *SETTINGS[setting], "--opt-level=fast", *["--no-cache"][:is_native])
        row[setting] = ratio_of(case := timed(results, *words))
        if is_native:
            seconds = case["build"]["compile_seconds"]
            row["compile time"] = seconds / level_three_seconds(results, model)
    return row


def measure_search(results: Path, name: str, search: str, seconds: float) -> float:
    """Each search starts from an empty folder, and no trials are shared between models."""
    if search == "fast":
        return ratio_of(timed(results, *NETWORKS[name], *NATIVE, "--opt-level=fast"))
    words = [*NETWORKS[name], *NATIVE, f"--tuning-db={results / f'{name}-{search}'}"]
    if search == "stock":
        out = results / f"{name}-export"
        found = harness(results, "assess", *words, "--opt-level=2", "--no-timing", f"--out={out}")
        script = [sys.executable, str(Path(__file__).with_name("stock_tuning.py"))]
        folder = results / f"{name}-{search}"
        script += [found["model"], str(folder), str(seconds)]
        subprocess.run(script, stdout=subprocess.DEVNULL, check=True)
    else:
        harness(results, "tune", *words, f"--search={search}", f"--time={seconds}")
    return ratio_of(timed(results, *words, "--opt-level=tuned"))


def measure_gpu_builds(results: Path, name: str) -> dict[str, float]:
    words = (*NETWORKS[name], "--target=cuda -arch=sm_90", "--compile-only", "--no-cache")
    two, fast = (
        harness(results, "check", *words, f"--opt-level={level}")["cases"][0]["build"]
        for level in ("2", "fast")
    )
    return {
        "launches at level 2": two["kernels"],
        "launches": fast["kernels"],
        "compile time": fast["compile_seconds"] / two["compile_seconds"],
    }


def measure_on_the_gpu(results: Path, names: list[str], peer: str) -> str:
    """The table of microseconds. All the builds are made first, so that they use every core."""
    files = [str(write_network(name, results)) for name in names]
    words = ["--target=cuda", f"--opt-level={','.join(GPU_LEVELS)}"]
    harness(results, "check", *files, *words)
    found = harness(results, "bench", *files, *words, f"--peer-python={peer}", "--budget=3")
    builds = {(build["model"], build["opt_level"]): build for build in found["builds"]}
    for line in (*found["not_timed"].items(), *found["not_measured"], *found["warnings"]):
        print(line, file=sys.stderr)
    rows = {}
    for name, file in zip(names, files, strict=True):
        own = {title: builds.get((Path(file).stem, level)) for level, title in GPU_LEVELS.items()}
        if own["fast"] is None:
            continue
        row = {title: build["median_seconds"] * 1e6 for title, build in own.items() if build}
        peers = {each["name"]: each["seconds"] * 1e6 for each in own["fast"]["peers"]}
        rows[name] = row | peers | {"fast / fastest": row["fast"] / min(peers.values())}
    table = [{"model": name} | row for name, row in rows.items()]
    if five := [rows[name]["fast / fastest"] for name in NETWORKS if name in rows]:
        mean = statistics.geometric_mean(five)
        table.insert(len(five), {"model": "Geometric mean", "fast / fastest": mean})
    formats = [".2f" if "/" in column else ".0f" for column in table[0]]
    return tabulate(table, "keys", floatfmt=formats)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["levels", "tuning", "gpu", "gpu-builds"])
    parser.add_argument("--model", action="append", choices={*NETWORKS, *OTHERS, *GPU_NETWORKS})
    parser.add_argument("--peer-python", metavar="PATH")
    parser.add_argument("--setting", action="append", choices=SETTINGS)
    parser.add_argument("--search", action="append", choices=SEARCHES)
    parser.add_argument("--time", type=float, default=300, metavar="SECONDS")
    parser.add_argument("--keep", metavar="DIR", help="keep the runs and records in this folder")
    options, rows = parser.parse_args(), dict[str, dict[str, float]]()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(options.keep or scratch).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        if options.what == "gpu":
            if options.peer_python is None:
                parser.error("`gpu` needs --peer-python")
            names = options.model or list(GPU_NETWORKS)
            print(measure_on_the_gpu(folder, names, options.peer_python))
            return
        for name in options.model or (NETWORKS | OTHERS if options.what == "levels" else NETWORKS):
            if options.what == "levels":
                rows[name] = measure_levels(folder, name, options.setting or list(SETTINGS))
            elif options.what == "gpu-builds":
                rows[name] = measure_gpu_builds(folder, name)
            else:
                searches = options.search or SEARCHES
                rows[name] = {s: measure_search(folder, name, s, options.time) for s in searches}
            print(name, rows[name], file=sys.stderr, flush=True)
    if five := [rows[name] for name in NETWORKS if name in rows]:
        means = {key: statistics.geometric_mean(row[key] for row in five) for key in five[0]}
        rows[f"Geometric mean of the first {len(five)}"] = means
    print(tabulate([{"model": name} | row for name, row in rows.items()], "keys", floatfmt=".2f"))


if __name__ == "__main__":
    main()
