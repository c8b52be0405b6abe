"""Pads a large image one band of rows at a time, so that the padded copy never leaves the cache."""

import math

import tvm
from tvm.s_tir import Schedule
from tvm.s_tir.schedule import LoopRV, SBlockRV

from tvm_harness.in_tvm.fast.blocks import buffer_of, extent_of, spatial_sizes, work_of
from tvm_harness.in_tvm.fast.calls import static_sizes
from tvm_harness.in_tvm.fast.cpu.accesses import transposed_axis
from tvm_harness.in_tvm.fast.cpu.loops import can_be_vectorized, in_blocks, vectorize_loop
from tvm_harness.in_tvm.fast.cpu.tiled_sums import CACHED_BYTES, DOT_PRODUCT

# The name of the block that pads the input of a convolution.
PADDED = "padded"
# A band is one thread's share, so bands are kept for convolutions whose copy is much of their time.
_FEWEST_BANDS, _MOST_PRODUCTS_PER_ELEMENT = 16, 150


def pad_in_bands(schedule: Schedule, sums: SBlockRV, rows: LoopRV, lanes: int) -> LoopRV | None:
    """Split the loop over the result's rows, and return that over the bands, if bands pay."""
    blocks = [x for x in schedule.get_producers(sums) if schedule.get(x).name_hint == PADDED]
    if not blocks:
        return None
    body = schedule.get(blocks[0])
    sizes, height = static_sizes(spatial_sizes(body)), extent_of(schedule, rows) or 0
    if not sizes or sizes[-1] < lanes or height < _FEWEST_BANDS:
        return None
    bits = tvm.DataType(str(buffer_of(body.writes[0]).dtype)).bits
    image_bytes = math.prod(sizes[1:]) * bits // 8
    has_many_products = work_of(schedule.get(sums)) > _MOST_PRODUCTS_PER_ELEMENT * work_of(body)
    if image_bytes < 2 * CACHED_BYTES or has_many_products:
        return None
    if transposed_axis(body) is not None or not can_be_vectorized(body):
        return None
    most = -(-height // max(image_bytes // CACHED_BYTES, _FEWEST_BANDS))
    if DOT_PRODUCT in schedule.get(sums).annotations:
        bands, _ = in_blocks(schedule, rows, most)  # an intrinsic allows no bounds check
    else:
        bands, _ = schedule.split(rows, [None, most])
    schedule.compute_at(blocks[0], bands, preserve_unit_loops=True)
    vectorize_loop(schedule, schedule.get_loops(blocks[0])[-1], lanes * 32 // bits)
    return bands
