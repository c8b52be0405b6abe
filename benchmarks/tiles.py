"""Shows how good the tiles are that `fast` chooses on a GPU. It needs no GPU.

It fits the model of their time to half of the products in a table of measured tiles. For each of
the other products, it divides the time of the tile that the model chooses by the best time.
"""

import argparse
import csv
import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares
from tabulate import tabulate

from tvm_harness.in_tvm.fast.cuda.hardware import Gpu
from tvm_harness.in_tvm.fast.cuda.tile_times import (
    TENSOR_CORE_COSTS,
    THREAD_COSTS,
    TileCosts,
    predicted_time,
)
from tvm_harness.in_tvm.fast.cuda.tiles import BlockTile, ProductSizes, is_possible

TABLES = sorted(Path(__file__).with_name("data").glob("tiles-*.csv"))
H100 = Gpu(generation=90, processors=132)
# A fit starts from these round numbers, which are not the result of any fit.
START = {
    False: TileCosts(1.5, 3e-6, 7e-6, 5e-5, 4e-5, 0.3, 6e-4, 2e-3, 5e-3, 0.05, 0.3, 1, 1e-4, 3, 2),
    True: TileCosts(1.5, 3e-7, 4e-6, 3e-5, 1e-4, 0.3, 2e-4, 2e-3, 5e-3, 0.05, 0.1, 1, 2e-4, 3, 2),
}
# An error that all the tiles of a product share changes no choice, so most of it is ignored.
SHARED_ERROR = 0.8
# This keeps a cost that the data says little about near its start.
PULL = 0.05


@dataclass(frozen=True)
class Measured:
    sizes: ProductSizes
    microseconds: dict[BlockTile, float]

    @property
    def choices(self) -> list[BlockTile]:
        return [tile for tile in self.microseconds if is_possible(tile, self.sizes, H100)]

    def loss(self, costs: TileCosts) -> float:
        chosen = min(self.choices, key=lambda tile: predicted_time(self.sizes, tile, H100, costs))
        return self.microseconds[chosen] / min(self.microseconds.values())


def read_table(file: Path, on_tensor_cores: bool) -> list[Measured]:
    times = defaultdict[tuple[str, ProductSizes], dict[BlockTile, float]](dict)
    with file.open(newline="") as lines:
        for product, *numbers, microseconds in list(csv.reader(lines))[1:]:
            sizes = ProductSizes(*map(int, numbers[:7]))
            times[product, sizes][BlockTile(*map(int, numbers[7:]))] = float(microseconds)
    products = (Measured(sizes, each) for (_, sizes), each in times.items())
    return [each for each in products if each.sizes.on_tensor_cores == on_tensor_cores]


def fit(products: Sequence[Measured]) -> TileCosts:
    start = np.log(astuple(START[products[0].sizes.on_tensor_cores]))
    choices = [each.choices for each in products]

    def errors(logarithms: np.ndarray) -> np.ndarray:
        costs = TileCosts(*map(math.exp, logarithms))
        parts = [PULL * (logarithms - start)]
        for each, tiles in zip(products, choices, strict=True):
            ratios = [
                predicted_time(each.sizes, t, H100, costs) / each.microseconds[t] for t in tiles
            ]
            parts.append(np.log(ratios) - SHARED_ERROR * np.log(ratios).mean())
        return np.concatenate(parts)

    best = least_squares(errors, start, loss="soft_l1", f_scale=0.1, ftol=1e-5)
    return TileCosts(*(float(f"{math.exp(each):.2g}") for each in best.x))


def losses_when_left_out(products: Sequence[Measured]) -> list[float]:
    even, odd = products[::2], products[1::2]
    fits = ((even, fit(odd)), (odd, fit(even)))
    return [each.loss(costs) for left_out, costs in fits for each in left_out]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path, nargs="*", default=TABLES)
    parser.add_argument("--fit", action="store_true", help="print the costs for all the products")
    options = parser.parse_args()
    rows = []
    for dtype, shipped in (("float32", THREAD_COSTS), ("float16", TENSOR_CORE_COSTS)):
        tables = {file: read_table(file, dtype == "float16") for file in options.tables}
        if options.fit:
            print(dtype, fit([each for products in tables.values() for each in products]))
        for file, products in tables.items():
            losses = losses_when_left_out(products)
            as_shipped = statistics.geometric_mean(each.loss(shipped) for each in products)
            mean = statistics.geometric_mean(losses)
            rows.append([file.name, dtype, len(products), mean, max(losses), as_shipped])
    columns = ["table", "type", "products", "left out", "at worst", "shipped costs"]
    print(tabulate(rows, columns, floatfmt=".3f"))


if __name__ == "__main__":
    main()
