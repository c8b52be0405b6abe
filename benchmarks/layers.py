"""Measures how much of TVM's time `bench` assigns to ONNX nodes, and whether its rows add up."""

import tempfile
from pathlib import Path

from fast import NATIVE, NETWORKS, harness
from tabulate import tabulate


def main() -> None:
    rows = []
    with tempfile.TemporaryDirectory() as results:
        for name in ("ResNet-18", "MiniLM", "YOLOv5s"):
            found = harness(Path(results), "bench", *NETWORKS[name], *NATIVE, "--opt-level=3,fast")
            assert not found["not_timed"], found["not_timed"]
            for build in found["builds"]:
                layers = [layer for layer in build["layers"] if layer["nodes"]]
                total = sum(layer["seconds"] for layer in build["layers"])
                assigned = sum(layer["seconds"] for layer in layers) / total
                shares = (assigned, total / build["median_seconds"])
                rows.append([name, build["opt_level"], len(layers), *map("{:.1%}".format, shares)])
    print(tabulate(rows, ["model", "level", "layers", "in ONNX nodes", "rows over the median"]))


if __name__ == "__main__":
    main()
