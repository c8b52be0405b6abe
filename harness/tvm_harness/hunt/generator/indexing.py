"""Generates arguments for the operators that rearrange or index a tensor."""

import math
from typing import Any

import numpy as np

from tvm_harness.hunt.generator.graph_builder import GraphBuilder, Operand
from tvm_harness.hunt.generator.windows import divisor

_FAR = 2**63 - 1


def reshape(builder: GraphBuilder, x: Operand) -> dict[str, Any]:
    shape = list(x.shape[: builder.rng.randint(0, x.rank)])[:3]
    kept, left = len(shape), math.prod(x.shape[len(shape) :])
    for _ in range(builder.pick(0, 0, 1, 2)):
        shape.append(divisor(builder, left))
        left //= shape[-1]
    shape = shape + [left] if left != 1 or builder.chance(0.7) else shape  # noqa: RUF005
    if builder.chance(0.3):
        return {"shape": builder.rng.sample(shape, len(shape))}
    shape[:kept] = [builder.pick(0, size) for size in shape[:kept]]
    if shape and builder.chance(0.6):
        shape[builder.axis(len(shape))] = -1
    return {"shape": shape, "allowzero": None if 0 in shape else builder.maybe(1, 0.2)}


def squeeze(builder: GraphBuilder, x: Operand) -> dict[str, Any]:
    ones = [axis - x.rank * builder.chance(0.4) for axis, size in enumerate(x.shape) if size == 1]
    return {"axes": builder.rng.sample(ones, builder.rng.randint(0, len(ones))) or None}


def unsqueeze(builder: GraphBuilder, x: Operand) -> dict[str, Any]:
    rank = x.rank + builder.pick(1, 1, 1, 2)
    axes = builder.rng.sample(range(rank), rank - x.rank)
    return {"axes": [axis - rank * builder.chance(0.4) for axis in axes]}


def concat(builder: GraphBuilder, x: Operand) -> dict[str, Any]:
    axis, operands = builder.axis(x.rank), [x]
    for _ in range(builder.pick(0, 1, 1, 1, 2, 3)):
        shape = _with_size(x.shape, axis, builder.pick(x.shape[axis], 1, 2, 3))
        operands.insert(
            builder.rng.randint(0, len(operands)), builder.like(shape, x.dtype, constant=0.3)
        )
    return {"operands": operands, "axis": axis}


def split(builder: GraphBuilder, x: Operand) -> dict[str, Any]:
    axis = builder.axis(x.rank)
    size = max(x.shape[axis], 1)
    count = min(builder.pick(1, 2, 2, 2, 3), size)
    if builder.chance():
        return {"axis": axis, "results": count, "num_outputs": count}
    cuts = sorted(builder.rng.sample(range(1, size), count - 1))
    return {"axis": axis, "results": count, "split": np.diff([0, *cuts, size]).tolist()}


def strided_slice(builder: GraphBuilder, x: Operand) -> dict[str, Any]:
    axes = builder.maybe(builder.axes(x.rank), 0.8)
    starts, ends, steps = [], [], []
    for axis in axes or range(x.rank):
        size, step = max(x.shape[axis], 1), builder.pick(1, 1, 1, 2, 3, -1, -1, -2)
        low, high = sorted(builder.rng.choices(range(size), k=2))
        start, end = (low, high + 1) if step > 0 else (high, low - 1)
        is_to_the_end = end in (-1, size) or builder.chance(0.2)
        beyond = builder.pick(size + 1, size + 5, _FAR) * (1 if step > 0 else -1)
        starts.append(start - size * builder.chance(0.3))
        ends.append(beyond if is_to_the_end else end - size * builder.chance(0.3))
        steps.append(step)
    is_plain = set(steps) == {1} and builder.chance()
    return {"starts": starts, "ends": ends, "axes": axes, "steps": None if is_plain else steps}


def pad(builder: GraphBuilder, x: Operand) -> dict[str, Any]:
    axes = builder.maybe(builder.axes(x.rank), 0.25) if builder.spec.opset >= 18 else None
    mode = builder.pick(None, None, "reflect", "edge", "wrap" if builder.spec.opset >= 19 else None)
    amounts = (0, 0, 1, 1, 2, -1 if builder.chance(0.3) else 0)
    sizes = [x.shape[axis] for axis in axes or range(x.rank)] * 2
    pads = [min(builder.pick(*amounts), size - (mode == "reflect")) for size in sizes]
    value = None if mode else builder.maybe(builder.fresh((), x.dtype, constant=0.9))
    return {"pads": pads, "constant_value": value, "axes": axes, "mode": mode}


def gather(builder: GraphBuilder, x: Operand) -> dict[str, Any]:
    axis, shape = builder.axis(x.rank), builder.several(builder.pick(0, 1, 1, 2), 1, 2, 3)
    return {"indices": builder.indices(shape, x.shape[axis]), "axis": axis}


def gather_elements(builder: GraphBuilder, x: Operand) -> dict[str, Any]:
    axis = builder.axis(x.rank)
    shape = [builder.pick(size, size, (size + 1) // 2) for size in x.shape]
    return {
        "indices": builder.indices(_with_size(shape, axis, builder.size()), x.shape[axis]),
        "axis": axis,
    }


def gather_nd(builder: GraphBuilder, x: Operand) -> dict[str, Any]:
    batch = builder.rng.randrange(x.rank) if builder.chance(0.3) else 0
    indices = _rows(
        builder,
        (*x.shape[:batch], *builder.several(builder.pick(0, 1, 2), 1, 2, 3)),
        x.shape[batch:],
    )
    return {"indices": indices, "batch_dims": batch or None}


def scatter_elements(builder: GraphBuilder, x: Operand) -> dict[str, Any]:
    axis = builder.axis(x.rank)
    size = x.shape[axis]
    order = np.argsort(builder.numbers.random(x.shape), axis) - size * builder.chance(0.3)
    chosen = np.take(order, range(builder.rng.randint(min(size, 1), size)), axis)
    indices = builder.given(chosen, builder.pick("int64", "int32"), 0.6)
    if reduction := _reduction(builder):
        indices = builder.indices(indices.shape, size)
    updates = builder.like(indices.shape, x.dtype)
    return {"indices": indices, "updates": updates, "axis": axis, "reduction": reduction}


def scatter_nd(builder: GraphBuilder, x: Operand) -> dict[str, Any]:
    indices = _rows(builder, builder.several(builder.pick(0, 1, 1, 2), 1, 2, 3), x.shape)
    updates = builder.like((*indices.shape[:-1], *x.shape[indices.shape[-1] :]), x.dtype)
    return {"indices": indices, "updates": updates, "reduction": _reduction(builder)}


def compress(builder: GraphBuilder, x: Operand) -> dict[str, Any]:
    axis = builder.maybe(builder.axis(x.rank), 0.8)
    size = math.prod(x.shape) if axis is None else x.shape[axis]
    return {
        "condition": builder.fresh((builder.pick(size, size, (size + 1) // 2),), bool),
        "axis": axis,
    }


def one_hot(builder: GraphBuilder, x: Operand) -> dict[str, Any]:
    depth, values = (
        builder.pick(2, 3, 5),
        builder.fresh((2,), builder.pick("float32", "int64"), constant=1),
    )
    indices = x if x.dtype.kind == "i" else builder.indices(x.shape, depth)
    return {
        "operands": [indices, builder.pick(depth, [depth]), values],
        "axis": builder.axis(x.rank + 1),
    }


def top_k(builder: GraphBuilder, x: Operand) -> dict[str, Any]:
    axis = builder.axis(x.rank)
    return {"K": [builder.rng.randint(1, max(x.shape[axis], 1))], "axis": axis, "results": 2}


def _with_size(shape: Any, axis: int, size: int) -> list[int]:
    sizes = list(shape)
    sizes[axis] = size
    return sizes


def _rows(builder: GraphBuilder, shape: Any, sizes: tuple[int, ...]) -> Operand:
    """Index tuples into the first few of these axes."""
    extents = np.maximum(sizes[: builder.rng.randint(1, len(sizes))], 1)
    least = -extents * builder.chance(0.25)
    return builder.given(
        builder.numbers.integers(least, extents, (*shape, len(extents))), "int64", 0.6
    )


def _reduction(builder: GraphBuilder) -> str | None:
    newer = ("max", "min") if builder.spec.opset >= 18 else ()
    return builder.maybe(builder.pick("add", "mul", *newer)) if builder.spec.opset >= 16 else None
