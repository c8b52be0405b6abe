"""The groups of nodes that TVM's passes rewrite, and those that one operator cannot show alone."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from onnx import numpy_helper

from tvm_harness.in_onnx.drawing import windows
from tvm_harness.in_onnx.drawing.canvas import Canvas, Operand
from tvm_harness.in_onnx.drawing.draft import Unfit
from tvm_harness.in_onnx.drawing.operators import add_operator
from tvm_harness.in_onnx.drawing.recipes import matrix_for

_ACTIVATIONS = ("Relu", "Sigmoid", "Tanh", "Gelu")
_ARITHMETIC = ("Add", "Sub", "Mul", "Div")
# ConvertLayout has a rule for each of these.
_CHANGING_RANK = ("Unsqueeze", "Unsqueeze", "Squeeze", "ReduceSum", "ReduceMax", "Transpose")
_WITH_LAYOUT = (
    *("LayerNormalization", "RMSNormalization"),
    *("BatchNormalization", "InstanceNormalization", "GroupNormalization", "Softmax", "LogSoftmax"),
    *("Concat", "Split", "Slice", "Tile", "Pad", "Resize", "MaxPool", "AveragePool", "PRelu"),
    *("GlobalAveragePool", "ReduceMean", "ArgMax", "Gather", "GatherElements", "ScatterElements"),
    *("ScatterND", "Conv", "ConvTranspose", "Max", "Where", "Clip", "Cast", "Greater", "CumSum"),
    *_ARITHMETIC,
)
# These work on several axes at once, whose order a new layout changes.
_ACROSS = ("LayerNormalization",) * 3 + ("RMSNormalization", "ReduceMean")
_ATTEMPTS = 6


@dataclass(frozen=True)
class Pattern:
    plant: Callable[[Canvas, Operand], object]
    # Of the tensor that it starts from, and how often it is planted.
    ranks: tuple[int, ...] = (1, 2, 2, 2, 3, 4)
    weight: int = 1


def _one_of(d: Canvas, ops: tuple[str, ...], x: Operand) -> Operand:
    for _ in range(_ATTEMPTS):
        try:
            return add_operator(d, d.pick(*ops), x)
        except Unfit:
            continue
    raise Unfit("no operator takes this tensor")


def _product_of_sum(d: Canvas, x: Operand) -> None:
    first = matrix_for(d, x, 0.3)
    second = d.like(d.within(first.shape), x.dtype, constant=0.3)
    d.add("MatMul", [x, d.add("Add", [first, second][:: d.pick(1, -1)])])


def _chain_of_products(d: Canvas, x: Operand) -> None:
    first = matrix_for(d, x)
    if d.chance(0.35):
        d.add("MatMul", [x, d.add("MatMul", [first, matrix_for(d, first)])])
        return
    inner = d.add("MatMul", [x, first])
    add_operator(d, "MatMul", add_operator(d, "Transpose", inner) if d.chance(0.2) else inner)


def _parallel_products(d: Canvas, x: Operand) -> None:
    has_bias, activation, constant = d.chance(), d.maybe(d.pick(*_ACTIVATIONS)), d.pick(0.0, 1.0)
    for _ in range(d.pick(2, 2, 3)):
        y = d.add("MatMul", [x, matrix_for(d, x, constant)])
        if has_bias:
            y = d.add("Add", [y, d.fresh(d.pick(y.shape[-1:], d.within(y.shape)), x.dtype)])
        if activation:
            d.add(activation, [y])


def _product_of_selection(d: Canvas, x: Operand) -> None:
    table = matrix_for(d, x, 0.2)
    # The pass takes the last axis only where it is counted from the start.
    axis = 0 if x.rank == 3 and d.chance(0.6) else d.pick(-1, 0, *[table.rank - 1] * 4)
    if axis == 0:
        table = d.fresh((d.size(), *table.shape[-2:]), x.dtype, constant=0.2)
    count = x.shape[0] if axis == 0 and x.rank > 2 else d.size()
    indices = d.indices((count,) if d.chance(0.85) else (), table.shape[axis])
    d.add("MatMul", [x, d.add("Gather", [table, indices], axis=axis)])


def _product_of_transposes(d: Canvas, x: Operand) -> None:
    """As linear layers are exported. Several may be joined."""
    columns, batch = d.size(), d.within(x.shape[:-2]) if d.chance(0.3) else ()
    order = [*range(len(batch)), len(batch) + 1, len(batch)]
    parts = [
        d.add(
            "Transpose",
            [d.fresh((*batch, columns, x.shape[-1]), x.dtype, constant=0.1)],
            perm=order if batch or d.chance() else None,
        )
        for _ in range(d.pick(1, 1, 2))
    ]
    d.add("MatMul", [x, d.add("Concat", parts, axis=-1) if parts[1:] else parts[0]])


def _convolved(d: Canvas, x: Operand) -> Operand:
    return d.add("Conv", [x], **windows.convolution(d, x, is_plain=d.chance(0.6)))


def _normalised_convolution(d: Canvas, x: Operand) -> None:
    y = _convolved(d, x)
    add_operator(d, "BatchNormalization", y)
    if d.chance(0.2):
        _one_of(d, _ACTIVATIONS, y)


def _after_convolution(readers: tuple[str, ...], d: Canvas, x: Operand) -> None:
    y = _convolved(d, x)
    y = _one_of(d, _CHANGING_RANK, y) if d.chance(0.45) else y
    _one_of(d, readers, y)


def _twice(d: Canvas, x: Operand) -> None:
    """The last node again: the same, or drawn anew on the same input."""
    last = d.draft.calls[-1] if d.draft.calls else None
    if last is None or not last.inputs or len(last.outputs) > 1:
        _one_of(d, _WITH_LAYOUT, x)
        last = d.draft.calls[-1]
    inputs = [d.operand(name) if name else None for name in last.inputs]
    if d.chance() or last.op not in _WITH_LAYOUT:
        d.add(last.op, inputs, len(last.outputs), **last.attributes)
    else:
        add_operator(d, last.op, inputs[0])


def _of_constants(d: Canvas, x: Operand) -> None:
    d.is_constant = True
    try:
        y = _one_of(d, (*_WITH_LAYOUT, *_CHANGING_RANK, *_ACTIVATIONS), d.fresh(x.shape, x.dtype))
    finally:
        d.is_constant = False
    d.add(d.pick("Add", "Mul"), [d.like(d.beside(y.shape), y.dtype, constant=0), y])


def _constant_node(d: Canvas, x: Operand) -> None:
    value = np.asarray(d.values[d.fresh(d.within(x.shape), x.dtype).name])
    d.add(d.pick(*_ARITHMETIC), [x, d.add("Constant", value=numpy_helper.from_array(value))])


def _diamond(d: Canvas, x: Operand) -> None:
    """Two ways from one tensor that meet again, which fusion must keep apart or join whole."""
    reduction = d.pick("ReduceSum", "ReduceMax", "ReduceMean")
    other = add_operator(d, reduction, x, keepdims=1) if d.chance() else _one_of(d, _ACTIVATIONS, x)
    d.add(d.pick(*_ARITHMETIC), [x, other][:: d.pick(1, -1)])


def _reshaped_twice(d: Canvas, x: Operand) -> None:
    y = add_operator(d, d.pick("Reshape", "Reshape", "Transpose", "Flatten"), x)
    add_operator(d, d.pick("Reshape", "Reshape", "Transpose"), y)


def _computed_shape(d: Canvas, x: Operand) -> None:
    shape = d.add("Shape", [x])
    if d.chance(0.4):
        spread = d.fresh(d.within(x.shape), x.dtype)
        d.add(*d.pick(("Expand", [spread, shape]), ("ConstantOfShape", [shape])))
        return
    size = d.add("Gather", [shape, d.pick([d.axis(x.rank)], d.axis(x.rank))])
    size = size if size.rank else d.add("Unsqueeze", [size], axes=[0])
    d.add("Reshape", [x, d.add("Concat", [size, [-1]][:: d.pick(1, -1)], axis=0)])


def _sequence(d: Canvas, x: Operand) -> None:
    axis = d.axis(x.rank)
    if d.chance():
        items = d.add("SequenceConstruct", [x, d.like(x.shape, x.dtype)])
    else:
        parts = d.pick(None, None, 1, 2)
        items = d.add("SplitToSequence", [x, parts], axis=axis, keepdims=d.maybe(0))
    if d.chance(0.3):
        items = d.add("SequenceInsert", [items, d.like(items.shape, x.dtype), d.pick(None, 0, -1)])
    if d.chance(0.2):
        items = d.add("SequenceErase", [items, d.pick(None, 0, -1)])
    reader = d.pick("SequenceAt", "ConcatFromSequence", "ConcatFromSequence", "SequenceLength")
    d.add(reader, [items], position=d.pick(0, 1, -1), axis=axis, new_axis=d.maybe(1))


def _optional(d: Canvas, x: Operand) -> None:
    held = d.add("Optional", [x])
    d.add(d.pick("OptionalGetElement", "OptionalHasElement"), [held])


def _quantised_and_back(d: Canvas, x: Operand) -> None:
    add_operator(d, "DequantizeLinear", add_operator(d, "QuantizeLinear", x))


PATTERNS = {
    "product of a sum": Pattern(_product_of_sum, weight=2),
    "chain of products": Pattern(_chain_of_products, weight=4),
    "parallel products": Pattern(_parallel_products, weight=2),
    "product of a selection": Pattern(_product_of_selection, weight=2),
    "product of transposes": Pattern(_product_of_transposes),
    "normalised convolution": Pattern(_normalised_convolution, (4,), 2),
    "after a convolution": Pattern(partial(_after_convolution, _WITH_LAYOUT), (4,), 9),
    "across the axes of a convolution": Pattern(partial(_after_convolution, _ACROSS), (4,), 3),
    "a node twice": Pattern(_twice, weight=2),
    "constants alone": Pattern(_of_constants, weight=2),
    "constant node": Pattern(_constant_node),
    "diamond": Pattern(_diamond, weight=2),
    "reshaped twice": Pattern(_reshaped_twice),
    "computed shape": Pattern(_computed_shape, weight=2),
    "sequence": Pattern(_sequence, weight=3),
    "optional": Pattern(_optional),
    "quantised and back": Pattern(_quantised_and_back),
}
# The operators that only patterns draw.
PATTERNS_OWN = {"SplitToSequence", "ConcatFromSequence", "Optional", "Constant"}
PATTERNS_OWN |= {f"Sequence{verb}" for verb in ("Construct", "Insert", "Erase", "At", "Length")}
PATTERNS_OWN |= {"OptionalGetElement", "OptionalHasElement"}
