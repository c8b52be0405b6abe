"""Searches for the layers on which the level `fast` is furthest behind onnxruntime, on one thread.

The layers come from common networks, from the hunt's generator, and from real exports.
"""

import argparse
import json
import multiprocessing
import os
import random
import re
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

os.environ["TVM_NUM_THREADS"] = "1"
sys.path.insert(1, str(Path(__file__).parents[1]))

import numpy as np
import onnx
from common_blocks import common_block
from cut_out import cut_out
from enlarged import enlarged_graph
from gpu_models import FIVE, write_network
from measuring import build, check_level_two, time_both
from precisions import in_float16, in_int8
from tabulate import tabulate
from tqdm import tqdm

from tvm_harness.hunt.generator.evaluating import outputs_of
from tvm_harness.hunt.generator.graph_spec import GraphSpec, InvalidGraph

# A layer counts if onnxruntime takes longer than the first, and is left out above the second.
_SHORTEST, _LONGEST = 100e-6, 0.1
_TIMEOUT = 25
# An enlarged graph can have a huge result. It must fail to allocate that, and is then drawn again.
_MOST_BYTES = 6 * 2**30


@dataclass
class Layer:
    number: int
    kind: str
    precision: str
    description: str
    compile_seconds: float = 0.0
    seconds: float = 0.0
    onnxruntime_seconds: float = 0.0
    failure: str = ""

    @property
    def ratio(self) -> float:
        return self.seconds / self.onnxruntime_seconds

    def file_in(self, folder: Path) -> Path:
        return folder / f"{self.number}.onnx"


def write_layer(seed: int, number: int, networks: Sequence[Path], folder: Path) -> Layer:
    rng = random.Random(f"{seed}-{number}")
    sources = (common_block, enlarged_graph, lambda rng: cut_out(rng, networks, folder))
    (source,) = rng.choices(sources, (3, 1, 1))
    while True:
        try:
            kind, spec = source(rng)
            spec = _in_any_precision(rng, spec, folder)
            started = time.perf_counter()
            model = _model_of(spec)
        except (InvalidGraph, MemoryError, ValueError):
            continue
        if time.perf_counter() - started < _LONGEST:
            break
    layer = Layer(number, kind, _precision_of(spec), _describe(spec))
    onnx.save(model, layer.file_in(folder))
    np.savez(layer.file_in(folder).with_suffix(".inputs.npz"), **spec.feeds)
    return layer


def _in_any_precision(rng: random.Random, spec: GraphSpec, folder: Path) -> GraphSpec:
    precision = rng.choice(("float32", "float32", "float16", "int8"))
    if precision == "int8":
        return in_int8(spec, _model_of(spec), rng.random() < 0.5, folder)
    return in_float16(spec) if precision == "float16" else spec


def _model_of(spec: GraphSpec) -> onnx.ModelProto:
    outputs = outputs_of(spec)
    if not all(isinstance(each, np.ndarray) for each in outputs):
        raise InvalidGraph("an output is not a tensor")
    return spec.model(dict(zip(spec.outputs, outputs, strict=True)))


def _precision_of(spec: GraphSpec) -> str:
    if any(call.op == "DequantizeLinear" for call in spec.calls):
        return "int8"
    return "float16" if any(x.dtype == np.float16 for x in spec.feeds.values()) else "float32"


def _describe(spec: GraphSpec) -> str:
    operators = dict.fromkeys(c.op for c in spec.calls if not c.op.endswith("uantizeLinear"))
    shapes = ["x".join(map(str, value.shape)) for value in spec.leaves.values() if value.ndim > 1]
    symbolic = ", symbolic" if spec.symbols else ""
    return f"{' '.join(operators)} on {' '.join(shapes[:2])}{symbolic}"


def in_child(function: Callable[..., Any], *arguments: Any) -> Any:
    """The result, or a text that says why there is none. A crash costs only its own layer."""
    ours, theirs = multiprocessing.Pipe()

    def run() -> None:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        try:
            theirs.send(function(*arguments))
        except Exception as error:  # noqa: BLE001 (TVM raises anything)
            theirs.send(f"{type(error).__name__}: {str(error).strip()[-80:]}")

    child = multiprocessing.get_context("fork").Process(target=run)
    child.start()
    child.join(_TIMEOUT)
    result = ours.recv() if ours.poll() else "it hangs" if child.is_alive() else "it crashes"
    child.kill()
    return result


def measure(layers: Sequence[Layer], level: str, folder: Path) -> None:
    """All are built first, so that no build disturbs a timing."""
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        builds = pool.map(lambda layer: in_child(build, layer.file_in(folder), level), layers)
        built = list(tqdm(builds, "building", len(layers), disable=None))
    for layer, seconds in zip(tqdm(layers, "timing", disable=None), built, strict=True):
        result = seconds if isinstance(seconds, str) else in_child(time_both, layer.file_in(folder))
        layer.failure = result if isinstance(result, str) else ""
        if not layer.failure:
            layer.compile_seconds = seconds
            layer.seconds, layer.onnxruntime_seconds = result
        elif isinstance(in_child(check_level_two, layer.file_in(folder)), str):
            layer.failure = f"level 2 fails too; {layer.failure}"


def report(layers: Sequence[Layer], rows: int) -> str:
    built = [layer for layer in layers if not layer.failure]
    counted = [layer for layer in built if layer.onnxruntime_seconds > _SHORTEST]
    groups = {
        name: [x for x in counted if x.precision == name] for name in ("float32", "float16", "int8")
    }
    groups |= {
        "symbolic": [x for x in counted if x.description.endswith("symbolic")],
        "all": counted,
    }
    tables = (
        [_row(x) for x in sorted(counted, key=lambda x: -x.ratio)[:rows]],
        [_row(x) for x in sorted(built, key=lambda x: -x.compile_seconds)[:5]],
        [
            {"not timed": x.number, "layer": x.description, "cause": x.failure}
            for x in layers
            if x.failure
        ],
        [_summary(name, group) for name, group in groups.items() if group],
    )
    return "\n\n".join(tabulate(table, "keys", floatfmt=".2f") for table in tables if table)


def _row(layer: Layer) -> dict[str, object]:
    return {
        "number": layer.number,
        "ratio": layer.ratio,
        "onnxruntime, µs": round(layer.onnxruntime_seconds * 1e6),
        "compile, s": layer.compile_seconds,
        "type": layer.precision,
        "layer": f"{layer.kind}: {layer.description}",
    }


def _summary(name: str, layers: Sequence[Layer]) -> dict[str, object]:
    ratios = [layer.ratio for layer in layers]
    return {
        "over 100 µs": name,
        "layers": len(ratios),
        "geometric mean": statistics.geometric_mean(ratios),
        "within 2 times": f"{sum(ratio <= 2 for ratio in ratios) / len(ratios):.1%}",
        "over 4 times": sum(ratio > 4 for ratio in ratios),
        "worst": max(ratios),
    }


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--opt-level", default="fast")
    parser.add_argument(
        "--network",
        action="append",
        type=Path,
        default=[],
        metavar="FILE",
        help="also cut layers from this model, whose sizes are fixed, besides the zoo's five",
    )
    parser.add_argument(
        "--keep", type=Path, metavar="DIR", help="keep the layers here, and reuse them"
    )
    parser.add_argument(
        "--only", default="", metavar="REGEX", help="of a layer's number, type and description"
    )
    parser.add_argument("--rows", type=int, default=25, help="how many of the worst to list")
    return parser.parse_args()


def layers_in(folder: Path, options: argparse.Namespace) -> list[Layer]:
    listing = folder / "layers.json"
    if not listing.exists():
        folder.mkdir(parents=True, exist_ok=True)
        networks = [*(write_network(name, folder) for name in FIVE), *options.network]
        numbers = tqdm(range(options.count), "generating", disable=None)
        layers = [write_layer(options.seed, number, networks, folder) for number in numbers]
        listing.write_text(json.dumps(list(map(asdict, layers))))
    return [Layer(**fields) for fields in json.loads(listing.read_text())]


def main() -> None:
    options = parse_options()
    resource.setrlimit(resource.RLIMIT_DATA, (_MOST_BYTES, _MOST_BYTES))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(options.keep or scratch, f"seed-{options.seed}-{options.count}")
        layers = [
            layer
            for layer in layers_in(folder, options)
            if re.search(
                options.only, f"{layer.number} {layer.precision} {layer.kind}: {layer.description}"
            )
        ]
        measure(layers, options.opt_level, folder)
    print(report(layers, options.rows))


if __name__ == "__main__":
    main()
