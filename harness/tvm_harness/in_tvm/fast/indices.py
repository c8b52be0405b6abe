"""Keeps every index inside its table. TVM reads or writes wherever an index points."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from tvm import IRModule, relax, te, tirx
from tvm.target import Target

from tvm_harness.in_tvm.fast.blocks import SYMBOLIC
from tvm_harness.in_tvm.fast.calls import (
    definition_of,
    folded_values,
    operator_of,
    rewrite_calls,
    sizes_of,
    static_sizes,
)
from tvm_harness.in_tvm.tvm_types import Size

# It gets a tensor of truth values and the table. It returns a zero that exists if none is true.
IndexCheck = Callable[[relax.BlockBuilder, relax.Expr, relax.Expr], relax.Expr]


def clamp_indices(module: IRModule, _target: Target) -> IRModule:
    """A GPU's kernel cannot raise an error without making the host wait for it."""
    return guard_indices(module, None)


def guard_indices(module: IRModule, check: IndexCheck | None) -> IRModule:
    indexing = ("take", "gather_elements", "gather_nd", "scatter_elements", "scatter_nd")
    rewriters = {
        **{f"relax.{name}": _guarded_call for name in indexing},
        "relax.strided_slice": _guarded_slice,
        "relax.vision.roi_align": _guarded_regions,
        "relax.vision.roi_pool": _guarded_regions,
    }
    return rewrite_calls(module, {op: partial(each, check) for op, each in rewriters.items()})


def _guarded_call(
    check: IndexCheck | None, builder: relax.BlockBuilder, call: relax.Call
) -> relax.Expr | None:
    op, (table, indices, *rest) = operator_of(call), call.args
    sizes, places = sizes_of(table), sizes_of(indices)
    if not sizes or places is None or str(getattr(call.attrs, "mode", "fast")) != "fast":
        return None
    if op.endswith("_nd"):
        first = int(getattr(call.attrs, "batch_dims", 0))
        limits = sizes[first : first + int(places[-1])]
    else:
        limits = [math.prod(sizes) if call.attrs.axis is None else sizes[int(call.attrs.axis)]]
    if _are_constant_and_inside(builder, indices, limits):
        return None
    takes_negatives = op == "relax.scatter_elements"
    guarded = _kept_inside(check, builder, table, indices, limits, takes_negatives)
    return relax.Call(call.op, [table, guarded, *rest], call.attrs, call.ty_args)


def _are_constant_and_inside(
    builder: relax.BlockBuilder, indices: relax.Expr, limits: list[Size]
) -> bool:
    given, ends = _before_wrapping(builder, indices), static_sizes(limits)
    values = folded_values(builder, indices if given is None else given)
    if values is None or ends is None:
        return False
    lowest = 0 if given is None else -np.array(ends)
    return bool(np.all((lowest <= values) & (values < ends)))


def _kept_inside(
    check: IndexCheck | None,
    builder: relax.BlockBuilder,
    table: relax.Expr,
    indices: relax.Expr,
    limits: list[Size],
    takes_negatives: bool = False,
) -> relax.Expr:
    """`limits` has one size, or one for each index along the last axis."""
    dtype = str(indices.ty.dtype)
    if (fixed := static_sizes(limits)) is not None:
        ends = relax.const(np.array(fixed).astype(dtype), dtype)
    else:
        ends = relax.op.astype(relax.op.shape_to_tensor(relax.ShapeExpr(limits)), dtype)
    ends = builder.emit(relax.op.reshape(ends, [len(limits)] if len(limits) > 1 else []))
    zero = relax.const(0, dtype)
    lowest = builder.emit(relax.op.negative(ends)) if takes_negatives else zero
    if check is not None:
        given = _before_wrapping(builder, indices)
        least = lowest if given is None else relax.op.negative(ends)
        tested = indices if given is None else given
        is_outside = relax.op.logical_or(tested < least, relax.op.greater_equal(tested, ends))
        # The sum makes the read wait for the check.
        passed = check(builder, builder.emit(is_outside), table)
        indices = relax.op.add(indices, relax.op.astype(passed, dtype))
    last = relax.op.subtract(ends, relax.const(1, dtype))
    return builder.emit(relax.op.maximum(relax.op.minimum(indices, last), lowest))


def _before_wrapping(builder: relax.BlockBuilder, indices: relax.Expr) -> relax.Expr | None:
    """The importer adds the table's size to a negative index. Testing the result would store it."""
    choice = definition_of(builder, indices)
    if operator_of(choice) != "relax.where":
        return None
    condition, wrapped, given = choice.args
    steps = [definition_of(builder, each) for each in (condition, wrapped)]
    if list(map(operator_of, steps)) != ["relax.less", "relax.add"]:
        return None
    return given if all(step.args[0].same_as(given) for step in steps) else None


def _guarded_slice(
    check: IndexCheck | None, builder: relax.BlockBuilder, call: relax.Call
) -> relax.Expr | None:
    """TVM assumes that a symbolic bound lies inside its axis, as in `positions[:, :length]`."""
    table, axes, starts, _, *steps = call.args
    sizes, lengths = sizes_of(table), sizes_of(call)
    if not (call.attrs.assume_inbound and sizes and lengths):
        return None
    strides = steps[0].fields if steps else [1] * len(axes.fields)
    runs = {}
    for axis, start, stride in zip(map(int, axes.fields), starts.fields, strides, strict=True):
        is_from_the_end = isinstance(start, tirx.IntImm) and int(start) < 0
        runs[axis] = (start + sizes[axis] if is_from_the_end else start, stride, lengths[axis])
    if all(_is_within_axis(*run, sizes[axis]) for axis, run in runs.items()):
        return None
    result = table
    for axis, run in runs.items():
        positions = builder.emit_te(
            _positions_of_slice, *run, sizes[axis], primfunc_name_hint="positions"
        )
        inside = _kept_inside(check, builder, table, positions, [sizes[axis]])
        result = builder.emit(relax.op.take(result, inside, axis))
    return result


def _is_within_axis(start: Size, stride: Size, length: Size, size: Size) -> bool:
    conditions = (start >= 0, stride > 0, start + stride * length <= size)
    return all(each is True or SYMBOLIC.Analyzer().can_prove(each) for each in conditions)


def _positions_of_slice(start: Size, stride: Size, length: Size, size: Size) -> te.Tensor:
    first = tirx.Select(tirx.Cast("int64", start) < 0, start + size, tirx.Cast("int64", start))
    return te.compute((length,), lambda i: tirx.Cast("int64", first + i * stride), "positions")


def _guarded_regions(
    check: IndexCheck | None, builder: relax.BlockBuilder, call: relax.Call
) -> relax.Expr | None:
    """The first number of each region is the index of its image."""
    images, regions = call.args
    if not (sizes := sizes_of(images)) or sizes_of(regions) is None:
        return None
    given = builder.emit(relax.op.astype(relax.op.strided_slice(regions, [1], [0], [1]), "int64"))
    inside = relax.op.astype(
        _kept_inside(check, builder, images, given, sizes[:1]), regions.ty.dtype
    )
    corners = relax.op.strided_slice(regions, [1], [1], [5])
    guarded = builder.emit(relax.op.concat([inside, corners], 1))
    return relax.Call(call.op, [images, guarded], call.attrs, call.ty_args)
