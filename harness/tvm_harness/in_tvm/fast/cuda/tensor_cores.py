"""Replaces the innermost loops of a float16 product with tensor cores, which sum in float32."""

import ast
import functools
import sys
import types
from pathlib import Path

from tvm import s_tir
from tvm.s_tir import Schedule
from tvm.s_tir.schedule import LoopRV, SBlockRV

from tvm_harness.in_tvm.fast.cuda.threads import SHARED, THREAD_Y
from tvm_harness.in_tvm.fast.cuda.tiles import FRAGMENT, BlockTile


def sum_by_warps(
    schedule: Schedule, sums: SBlockRV, tile: BlockTile, is_right_transposed: bool
) -> tuple[SBlockRV, LoopRV]:
    """Each warp keeps fragments of the sums, and stores them to shared memory at the end.

    It returns the block that multiplies one fragment, and the loop over the steps.
    """
    _register_wmma()
    *_, rows, columns, k = schedule.get_loops(sums)
    warp_row, *row = schedule.split(rows, [None, tile.own_rows // FRAGMENT, FRAGMENT])
    warp_column, *column = schedule.split(columns, [None, tile.own_columns // FRAGMENT, FRAGMENT])
    steps, *term = schedule.split(k, [None, tile.step // FRAGMENT, FRAGMENT])
    fragments = [term[0], row[0], column[0]]
    schedule.reorder(warp_row, warp_column, steps, *fragments, row[1], column[1], term[1])
    outer = schedule.blockize(row[1])
    store = schedule.cache_write(outer, 0, "wmma.accumulator")
    schedule.reverse_compute_at(store, warp_column, preserve_unit_loops=True)
    schedule.storage_align(store, 0, axis=-2, factor=FRAGMENT, offset=4)
    _tensorize(schedule, store, "fast_wmma_store")
    suffixes = ("a", "b_transposed" if is_right_transposed else "b")
    for number, suffix in enumerate(suffixes):
        load = schedule.cache_read(outer, number, f"wmma.matrix_{suffix[0]}")
        schedule.compute_at(load, term[0], preserve_unit_loops=True)
        _tensorize(schedule, load, f"fast_wmma_load_{suffix}")
    for loop in fragments:
        schedule.unroll(loop)
    schedule.bind(schedule.fuse(warp_row, warp_column), THREAD_Y)
    return outer, steps


def multiply_fragments(
    schedule: Schedule, start: SBlockRV, update: SBlockRV, is_right_transposed: bool
) -> None:
    """`start` and `update` are the two parts of the block that `sum_by_warps` returns."""
    multiply = "fast_wmma_multiply_transposed" if is_right_transposed else "fast_wmma_multiply"
    for block, intrinsic in ((start, "fast_wmma_fill"), (update, multiply)):
        (inner,) = schedule.get_child_blocks(block)
        schedule.tensorize(schedule.get_loops(inner)[0], intrinsic)


def _tensorize(schedule: Schedule, block: SBlockRV, intrinsic: str) -> None:
    rows, columns = schedule.get_loops(block)[-2:]
    outer_row, row = schedule.split(rows, [None, FRAGMENT])
    outer_column, column = schedule.split(columns, [None, FRAGMENT])
    schedule.reorder(outer_row, outer_column, row, column)
    schedule.unroll(outer_row)
    schedule.unroll(outer_column)
    schedule.tensorize(row, intrinsic)


@functools.cache
def _register_wmma() -> None:
    """Importing TVM's module would register hundreds of intrinsics, which takes half a minute.

    So only its function definitions are run.
    """
    file = Path(s_tir.__file__).parent / "tensor_intrin" / "cuda.py"
    tree = ast.parse(file.read_bytes())
    kinds = ast.Import | ast.ImportFrom | ast.FunctionDef
    tree.body = [node for node in tree.body if isinstance(node, kinds)]
    makers = types.ModuleType("fast_wmma")
    makers.__file__ = str(file)
    sys.modules[makers.__name__] = makers  # TVMScript looks up the source of a function there
    exec(compile(tree, file, "exec"), vars(makers))
    shape = (FRAGMENT,) * 3
    load = functools.partial(makers.get_wmma_load_intrin, *shape, "float16", SHARED)
    multiply = functools.partial(makers.get_wmma_sync_intrin, *shape, "float16", "float32")
    intrinsics = {
        "fill": makers.get_wmma_fill_intrin(*shape, "float32"),
        "load_a": load(is_b=False, is_col_major=False),
        "load_b": load(is_b=True, is_col_major=False),
        "load_b_transposed": load(is_b=True, is_col_major=True),
        "multiply": multiply(b_transposed=False),
        "multiply_transposed": multiply(b_transposed=True),
        "store": makers.get_wmma_store_intrin(*shape, "float32", SHARED),
    }
    for name, functions in intrinsics.items():
        s_tir.TensorIntrin.register(f"fast_wmma_{name}", *functions)
