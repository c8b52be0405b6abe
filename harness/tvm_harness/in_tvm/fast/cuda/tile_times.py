"""Ranks the tiles of a product with no trials, by a model of their time.

`benchmarks/tiles.py` fits the costs to measured tiles, and shows how good the choices are.
"""

import math
from dataclasses import dataclass
from functools import cache

from tvm_harness.in_tvm.fast.cuda.hardware import Gpu
from tvm_harness.in_tvm.fast.cuda.tiles import BlockTile, ProductSizes, possible_tiles

# With fewer lanes, a load of the left operand counts as a gather.
_VECTOR_LANES = 4


@dataclass(frozen=True)
class TileCosts:
    """Microseconds on one multiprocessor of an H100. Only their ratios matter elsewhere."""

    launch: float
    # With enough threads to keep it busy: a multiplication, an element that is loaded from shared
    # and from global memory, and a result.
    product: float
    shared_load: float
    global_load: float
    result: float
    # For one thread that has to wait for each: its start, a multiplication, a load, a result, a
    # step, and the loads of a step that is not pipelined.
    start: float
    serial_product: float
    serial_load: float
    serial_result: float
    step: float
    waiting_step: float
    # The kernel that adds up the parts of a split, and one of its terms.
    second_launch: float
    part: float
    # These two have no unit: how much dearer a gathered element is, and the norm that combines
    # the busy time with the serial one. An infinite norm would take the larger.
    gather: float
    norm: float


THREAD_COSTS = TileCosts(
    launch=0.78,
    product=2.9e-06,
    shared_load=8.8e-06,
    global_load=1.8e-05,
    result=5.8e-06,
    start=0.27,
    serial_product=1.6e-05,
    serial_load=0.0016,
    serial_result=0.012,
    step=0.023,
    waiting_step=0.15,
    second_launch=0.95,
    part=0.00018,
    gather=7.7,
    norm=0.7,
)
TENSOR_CORE_COSTS = TileCosts(
    launch=1.4,
    product=9.3e-08,
    shared_load=1.3e-06,
    global_load=6e-05,
    result=9.4e-05,
    start=0.33,
    serial_product=1.2e-05,
    serial_load=0.0025,
    serial_result=0.00086,
    step=0.057,
    waiting_step=0.068,
    second_launch=1.1,
    part=0.00021,
    gather=1.8,
    norm=2.7,
)


def predicted_time(sizes: ProductSizes, tile: BlockTile, gpu: Gpu, costs: TileCosts) -> float:
    terms = tile.part_of(sizes.depth)
    results = tile.rows * tile.columns
    threads = tile.threads(sizes.on_tensor_cores)
    gather = costs.gather if sizes.left_lanes < _VECTOR_LANES else 1
    loads = terms * (tile.rows * gather + tile.columns)

    shared_loads = 1 / tile.own_rows + 1 / tile.own_columns
    one_result = terms * (costs.product + costs.shared_load * shared_loads) + costs.result
    one_block = results * one_result + loads * costs.global_load
    tiles = math.ceil(sizes.rows / tile.rows) * math.ceil(sizes.columns / tile.columns)
    share = sizes.batch * tiles * tile.split / gpu.processors
    # The last blocks have their multiprocessor to themselves, so they cost less than a full round.
    busy = one_block * max((share + math.ceil(share)) / 2, 1)

    one_step = costs.step + (costs.waiting_step if tile.stages == 1 else 0)
    own_work = results * (terms * costs.serial_product + costs.serial_result)
    own_work += loads * costs.serial_load
    serial = costs.start + own_work / threads + terms / tile.step * one_step

    time = costs.launch + math.pow(busy**costs.norm + serial**costs.norm, 1 / costs.norm)
    if tile.split > 1:
        parts = tile.split * sizes.batch * sizes.rows * sizes.columns
        time += costs.second_launch + costs.part * parts / gpu.processors
    return time


@cache
def ranked_tiles(sizes: ProductSizes, gpu: Gpu) -> list[BlockTile]:
    """The fastest comes first."""
    costs = TENSOR_CORE_COSTS if sizes.on_tensor_cores else THREAD_COSTS
    tiles = possible_tiles(sizes, gpu)
    return sorted(tiles, key=lambda tile: predicted_time(sizes, tile, gpu, costs))
