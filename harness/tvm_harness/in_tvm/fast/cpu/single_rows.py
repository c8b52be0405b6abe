"""Computes a tile that has only one row left as that row, when the number of rows is symbolic.

A decoder's step has one row. Computing it for the whole tile slows down the reading of the weights.
"""

from tvm import tirx

from tvm_harness.in_tvm.fast.blocks import nodes_in, spatial_sizes
from tvm_harness.in_tvm.fast.cpu.whole_vectors import substitute

# The annotation of a tile's only loop over the terms, which is directly above that over its rows.
MAY_HAVE_ONE_ROW = "fast_may_have_one_row"


def with_a_loop_for_one_row(loop: tirx.For) -> tirx.Stmt:
    if MAY_HAVE_ONE_ROW not in loop.annotations:
        return loop
    rows = realized = loop.body
    while isinstance(realized, tirx.For):
        realized = realized.body
    block = realized.block
    place = len(spatial_sizes(block)) - 2
    clamps = nodes_in(block.body.value, tirx.Min)
    last = next((x.b for x in clamps if x.a.same_as(block.iter_vars[place].var)), None)
    if last is None:
        return loop
    at_first_row = {rows.loop_var: rows.min}
    alone = tirx.For(
        loop.loop_var, loop.min, loop.extent, loop.kind, substitute(rows.body, at_first_row)
    )
    is_last = substitute(realized.iter_values[place], at_first_row) >= last
    return tirx.IfThenElse(is_last, alone, loop)
