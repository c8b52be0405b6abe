"""Draws the arguments of the operators that rearrange a tensor, or pick from it."""

import math
from typing import Any

import numpy as np

from tvm_harness.in_onnx.drawing.canvas import Canvas, Operand
from tvm_harness.in_onnx.drawing.windows import divisor

_FAR = 2**63 - 1


def reshape(d: Canvas, x: Operand) -> dict[str, Any]:
    shape = list(x.shape[: d.dice.randint(0, x.rank)])[:3]
    kept, left = len(shape), math.prod(x.shape[len(shape) :])
    for _ in range(d.pick(0, 0, 1, 2)):
        shape.append(divisor(d, left))
        left //= shape[-1]
    shape = shape + [left] if left != 1 or d.chance(0.7) else shape  # noqa: RUF005
    if d.chance(0.3):
        return {"shape": d.dice.sample(shape, len(shape))}
    shape[:kept] = [d.pick(0, size) for size in shape[:kept]]
    if shape and d.chance(0.6):
        shape[d.axis(len(shape))] = -1
    return {"shape": shape, "allowzero": None if 0 in shape else d.maybe(1, 0.2)}


def squeeze(d: Canvas, x: Operand) -> dict[str, Any]:
    ones = [axis - x.rank * d.chance(0.4) for axis, size in enumerate(x.shape) if size == 1]
    return {"axes": d.dice.sample(ones, d.dice.randint(0, len(ones))) or None}


def unsqueeze(d: Canvas, x: Operand) -> dict[str, Any]:
    rank = x.rank + d.pick(1, 1, 1, 2)
    axes = d.dice.sample(range(rank), rank - x.rank)
    return {"axes": [axis - rank * d.chance(0.4) for axis in axes]}


def concat(d: Canvas, x: Operand) -> dict[str, Any]:
    axis, operands = d.axis(x.rank), [x]
    for _ in range(d.pick(0, 1, 1, 1, 2, 3)):
        shape = _with_size(x.shape, axis, d.pick(x.shape[axis], 1, 2, 3))
        operands.insert(d.dice.randint(0, len(operands)), d.like(shape, x.dtype, constant=0.3))
    return {"operands": operands, "axis": axis}


def split(d: Canvas, x: Operand) -> dict[str, Any]:
    axis = d.axis(x.rank)
    size = max(x.shape[axis], 1)
    count = min(d.pick(1, 2, 2, 2, 3), size)
    if d.chance():
        return {"axis": axis, "results": count, "num_outputs": count}
    cuts = sorted(d.dice.sample(range(1, size), count - 1))
    return {"axis": axis, "results": count, "split": np.diff([0, *cuts, size]).tolist()}


def strided_slice(d: Canvas, x: Operand) -> dict[str, Any]:
    axes = d.maybe(d.axes(x.rank), 0.8)
    starts, ends, steps = [], [], []
    for axis in axes or range(x.rank):
        size, step = max(x.shape[axis], 1), d.pick(1, 1, 1, 2, 3, -1, -1, -2)
        low, high = sorted(d.dice.choices(range(size), k=2))
        start, end = (low, high + 1) if step > 0 else (high, low - 1)
        is_to_the_end = end in (-1, size) or d.chance(0.2)
        beyond = d.pick(size + 1, size + 5, _FAR) * (1 if step > 0 else -1)
        starts.append(start - size * d.chance(0.3))
        ends.append(beyond if is_to_the_end else end - size * d.chance(0.3))
        steps.append(step)
    is_plain = set(steps) == {1} and d.chance()
    return {"starts": starts, "ends": ends, "axes": axes, "steps": None if is_plain else steps}


def pad(d: Canvas, x: Operand) -> dict[str, Any]:
    axes = d.maybe(d.axes(x.rank), 0.25) if d.draft.opset >= 18 else None
    mode = d.pick(None, None, "reflect", "edge", "wrap" if d.draft.opset >= 19 else None)
    amounts = (0, 0, 1, 1, 2, -1 if d.chance(0.3) else 0)
    sizes = [x.shape[axis] for axis in axes or range(x.rank)] * 2
    pads = [min(d.pick(*amounts), size - (mode == "reflect")) for size in sizes]
    value = None if mode else d.maybe(d.fresh((), x.dtype, constant=0.9))
    return {"pads": pads, "constant_value": value, "axes": axes, "mode": mode}


def gather(d: Canvas, x: Operand) -> dict[str, Any]:
    axis, shape = d.axis(x.rank), d.several(d.pick(0, 1, 1, 2), 1, 2, 3)
    return {"indices": d.indices(shape, x.shape[axis]), "axis": axis}


def gather_elements(d: Canvas, x: Operand) -> dict[str, Any]:
    axis = d.axis(x.rank)
    shape = [d.pick(size, size, (size + 1) // 2) for size in x.shape]
    return {"indices": d.indices(_with_size(shape, axis, d.size()), x.shape[axis]), "axis": axis}


def gather_nd(d: Canvas, x: Operand) -> dict[str, Any]:
    batch = d.dice.randrange(x.rank) if d.chance(0.3) else 0
    indices = _rows(d, (*x.shape[:batch], *d.several(d.pick(0, 1, 2), 1, 2, 3)), x.shape[batch:])
    return {"indices": indices, "batch_dims": batch or None}


def scatter_elements(d: Canvas, x: Operand) -> dict[str, Any]:
    axis = d.axis(x.rank)
    size = x.shape[axis]
    order = np.argsort(d.numbers.random(x.shape), axis) - size * d.chance(0.3)
    chosen = np.take(order, range(d.dice.randint(min(size, 1), size)), axis)
    indices = d.given(chosen, d.pick("int64", "int32"), 0.6)
    if reduction := _reduction(d):
        indices = d.indices(indices.shape, size)
    updates = d.like(indices.shape, x.dtype)
    return {"indices": indices, "updates": updates, "axis": axis, "reduction": reduction}


def scatter_nd(d: Canvas, x: Operand) -> dict[str, Any]:
    indices = _rows(d, d.several(d.pick(0, 1, 1, 2), 1, 2, 3), x.shape)
    updates = d.like((*indices.shape[:-1], *x.shape[indices.shape[-1] :]), x.dtype)
    return {"indices": indices, "updates": updates, "reduction": _reduction(d)}


def compress(d: Canvas, x: Operand) -> dict[str, Any]:
    axis = d.maybe(d.axis(x.rank), 0.8)
    size = math.prod(x.shape) if axis is None else x.shape[axis]
    return {"condition": d.fresh((d.pick(size, size, (size + 1) // 2),), bool), "axis": axis}


def one_hot(d: Canvas, x: Operand) -> dict[str, Any]:
    depth, values = d.pick(2, 3, 5), d.fresh((2,), d.pick("float32", "int64"), constant=1)
    indices = x if x.dtype.kind == "i" else d.indices(x.shape, depth)
    return {"operands": [indices, d.pick(depth, [depth]), values], "axis": d.axis(x.rank + 1)}


def top_k(d: Canvas, x: Operand) -> dict[str, Any]:
    axis = d.axis(x.rank)
    return {"K": [d.dice.randint(1, max(x.shape[axis], 1))], "axis": axis, "results": 2}


def _with_size(shape: Any, axis: int, size: int) -> list[int]:
    sizes = list(shape)
    sizes[axis] = size
    return sizes


def _rows(d: Canvas, shape: Any, sizes: tuple[int, ...]) -> Operand:
    """Indices into some of the first of these axes."""
    extents = np.maximum(sizes[: d.dice.randint(1, len(sizes))], 1)
    least = -extents * d.chance(0.25)
    return d.given(d.numbers.integers(least, extents, (*shape, len(extents))), "int64", 0.6)


def _reduction(d: Canvas) -> str | None:
    newer = ("max", "min") if d.draft.opset >= 18 else ()
    return d.maybe(d.pick("add", "mul", *newer)) if d.draft.opset >= 16 else None
