"""Groups of nodes that TVM's passes rewrite, and operators that cannot be tested alone."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from onnx import numpy_helper

from tvm_harness.hunt.generator import layer_patterns, windows
from tvm_harness.hunt.generator.graph_builder import GraphBuilder, Operand
from tvm_harness.hunt.generator.graph_spec import InvalidGraph
from tvm_harness.hunt.generator.operator_rules import matrix_for
from tvm_harness.hunt.generator.operators import add_operator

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
# These operate on several axes at once, and a new layout changes the order of those axes.
_ACROSS = ("LayerNormalization",) * 3 + ("RMSNormalization", "ReduceMean")
_ATTEMPTS = 6


@dataclass(frozen=True)
class Pattern:
    plant: Callable[[GraphBuilder, Operand], object]
    # The possible ranks of its first tensor, and its relative frequency in graphs with no aim.
    ranks: tuple[int, ...] = (1, 2, 2, 2, 3, 4)
    weight: int = 1


def _one_of(builder: GraphBuilder, ops: tuple[str, ...], x: Operand) -> Operand:
    for _ in range(_ATTEMPTS):
        try:
            return add_operator(builder, builder.pick(*ops), x)
        except InvalidGraph:
            continue
    raise InvalidGraph("no operator takes this tensor")


def _product_of_sum(builder: GraphBuilder, x: Operand) -> None:
    first = matrix_for(builder, x, 0.3)
    second = builder.like(builder.within(first.shape), x.dtype, constant=0.3)
    builder.add("MatMul", [x, builder.add("Add", [first, second][:: builder.pick(1, -1)])])


def _chain_of_products(builder: GraphBuilder, x: Operand) -> None:
    first = matrix_for(builder, x)
    if builder.chance(0.35):
        builder.add("MatMul", [x, builder.add("MatMul", [first, matrix_for(builder, first)])])
        return
    inner = builder.add("MatMul", [x, first])
    add_operator(
        builder,
        "MatMul",
        add_operator(builder, "Transpose", inner) if builder.chance(0.2) else inner,
    )


def _parallel_products(builder: GraphBuilder, x: Operand) -> None:
    has_bias, activation, constant = (
        builder.chance(),
        builder.maybe(builder.pick(*_ACTIVATIONS)),
        builder.pick(0.0, 1.0),
    )
    for _ in range(builder.pick(2, 2, 3)):
        y = builder.add("MatMul", [x, matrix_for(builder, x, constant)])
        if has_bias:
            y = builder.add(
                "Add",
                [y, builder.fresh(builder.pick(y.shape[-1:], builder.within(y.shape)), x.dtype)],
            )
        if activation:
            builder.add(activation, [y])


def _product_of_selection(builder: GraphBuilder, x: Operand) -> None:
    table = matrix_for(builder, x, 0.2)
    # The pass recognises the last axis only if it is given as a non-negative index.
    axis = 0 if x.rank == 3 and builder.chance(0.6) else builder.pick(-1, 0, *[table.rank - 1] * 4)
    if axis == 0:
        table = builder.fresh((builder.size(), *table.shape[-2:]), x.dtype, constant=0.2)
    count = x.shape[0] if axis == 0 and x.rank > 2 else builder.size()
    indices = builder.indices((count,) if builder.chance(0.85) else (), table.shape[axis])
    builder.add("MatMul", [x, builder.add("Gather", [table, indices], axis=axis)])


def _product_of_transposes(builder: GraphBuilder, x: Operand) -> None:
    """The form in which linear layers are exported. Several may be concatenated."""
    columns, batch = builder.size(), builder.within(x.shape[:-2]) if builder.chance(0.3) else ()
    order = [*range(len(batch)), len(batch) + 1, len(batch)]
    parts = [
        builder.add(
            "Transpose",
            [builder.fresh((*batch, columns, x.shape[-1]), x.dtype, constant=0.1)],
            perm=order if batch or builder.chance() else None,
        )
        for _ in range(builder.pick(1, 1, 2))
    ]
    builder.add("MatMul", [x, builder.add("Concat", parts, axis=-1) if parts[1:] else parts[0]])


def _convolved(builder: GraphBuilder, x: Operand) -> Operand:
    return builder.add("Conv", [x], **windows.convolution(builder, x, is_plain=builder.chance(0.6)))


def _normalised_convolution(builder: GraphBuilder, x: Operand) -> None:
    y = _convolved(builder, x)
    add_operator(builder, "BatchNormalization", y)
    if builder.chance(0.2):
        _one_of(builder, _ACTIVATIONS, y)


def _after_convolution(readers: tuple[str, ...], builder: GraphBuilder, x: Operand) -> None:
    y = _convolved(builder, x)
    y = _one_of(builder, _CHANGING_RANK, y) if builder.chance(0.45) else y
    _one_of(builder, readers, y)


def _twice(builder: GraphBuilder, x: Operand) -> None:
    """Repeat the last node on the same input, either unchanged or with new arguments."""
    last = builder.spec.calls[-1] if builder.spec.calls else None
    if last is None or not last.inputs or len(last.outputs) > 1:
        _one_of(builder, _WITH_LAYOUT, x)
        last = builder.spec.calls[-1]
    inputs = [builder.operand(name) if name else None for name in last.inputs]
    if builder.chance() or last.op not in _WITH_LAYOUT:
        builder.add(last.op, inputs, len(last.outputs), **last.attributes)
    else:
        add_operator(builder, last.op, inputs[0])


def _of_constants(builder: GraphBuilder, x: Operand) -> None:
    builder.is_constant = True
    try:
        y = _one_of(
            builder,
            (*_WITH_LAYOUT, *_CHANGING_RANK, *_ACTIVATIONS),
            builder.fresh(x.shape, x.dtype),
        )
    finally:
        builder.is_constant = False
    builder.add(
        builder.pick("Add", "Mul"), [builder.like(builder.beside(y.shape), y.dtype, constant=0), y]
    )


def _constant_node(builder: GraphBuilder, x: Operand) -> None:
    value = np.asarray(builder.values[builder.fresh(builder.within(x.shape), x.dtype).name])
    builder.add(
        builder.pick(*_ARITHMETIC),
        [x, builder.add("Constant", value=numpy_helper.from_array(value))],
    )


def _diamond(builder: GraphBuilder, x: Operand) -> None:
    """Two branches from one tensor that join again. Fusion must merge both or neither."""
    reduction = builder.pick("ReduceSum", "ReduceMax", "ReduceMean")
    other = (
        add_operator(builder, reduction, x, keepdims=1)
        if builder.chance()
        else _one_of(builder, _ACTIVATIONS, x)
    )
    builder.add(builder.pick(*_ARITHMETIC), [x, other][:: builder.pick(1, -1)])


def _reshaped_twice(builder: GraphBuilder, x: Operand) -> None:
    y = add_operator(builder, builder.pick("Reshape", "Reshape", "Transpose", "Flatten"), x)
    add_operator(builder, builder.pick("Reshape", "Reshape", "Transpose"), y)


def _computed_shape(builder: GraphBuilder, x: Operand) -> None:
    shape = builder.add("Shape", [x])
    if builder.chance(0.4):
        spread = builder.fresh(builder.within(x.shape), x.dtype)
        builder.add(*builder.pick(("Expand", [spread, shape]), ("ConstantOfShape", [shape])))
        return
    size = builder.add(
        "Gather", [shape, builder.pick([builder.axis(x.rank)], builder.axis(x.rank))]
    )
    size = size if size.rank else builder.add("Unsqueeze", [size], axes=[0])
    builder.add("Reshape", [x, builder.add("Concat", [size, [-1]][:: builder.pick(1, -1)], axis=0)])


def _sequence(builder: GraphBuilder, x: Operand) -> None:
    axis = builder.axis(x.rank)
    if builder.chance():
        items = builder.add("SequenceConstruct", [x, builder.like(x.shape, x.dtype)])
    else:
        parts = builder.pick(None, None, 1, 2)
        items = builder.add("SplitToSequence", [x, parts], axis=axis, keepdims=builder.maybe(0))
    if builder.chance(0.3):
        items = builder.add(
            "SequenceInsert", [items, builder.like(items.shape, x.dtype), builder.pick(None, 0, -1)]
        )
    if builder.chance(0.2):
        items = builder.add("SequenceErase", [items, builder.pick(None, 0, -1)])
    reader = builder.pick(
        "SequenceAt", "ConcatFromSequence", "ConcatFromSequence", "SequenceLength"
    )
    builder.add(
        reader, [items], position=builder.pick(0, 1, -1), axis=axis, new_axis=builder.maybe(1)
    )


def _optional(builder: GraphBuilder, x: Operand) -> None:
    held = builder.add("Optional", [x])
    builder.add(builder.pick("OptionalGetElement", "OptionalHasElement"), [held])


def _quantised_and_back(builder: GraphBuilder, x: Operand) -> None:
    add_operator(builder, "DequantizeLinear", add_operator(builder, "QuantizeLinear", x))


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
    "sibling layers": Pattern(layer_patterns.sibling_layers, (2, 3, 4, 4), 0),
    "spelled-out normalisation": Pattern(layer_patterns.spelled_out_normalisation, weight=0),
    "product of views": Pattern(layer_patterns.product_of_views, (2, 3, 4), 0),
    "long product": Pattern(layer_patterns.long_product, weight=0),
    "quantised layer": Pattern(layer_patterns.quantised_layer, weight=0),
}
# The operators that appear only in patterns.
PATTERNS_OWN = {"SplitToSequence", "ConcatFromSequence", "Optional", "Constant"}
PATTERNS_OWN |= {f"Sequence{verb}" for verb in ("Construct", "Insert", "Erase", "At", "Length")}
PATTERNS_OWN |= {"OptionalGetElement", "OptionalHasElement"}

_AROUND_CONVOLUTIONS = ("after a convolution", "across the axes of a convolution")
_OF_PRODUCTS = ("product of a sum", "chain of products", "parallel products")
_FUSED = ("diamond", "normalised convolution", "parallel products", "Softmax")
# The patterns and operators that each pass rewrites. A hunt learns those of any other pass.
REWRITTEN_BY = {
    "AdjustMatmulOrder": ("chain of products",),
    "CombineParallelMatmul": ("parallel products",),
    "ExpandMatmulOfSum": ("product of a sum",),
    "FuseTransposeMatmul": ("product of transposes",),
    "ReorderPermuteDimsAfterConcat": ("product of transposes",),
    "ReorderTakeAfterMatmul": ("product of a selection",),
    "FoldBatchnormToConv2D": ("normalised convolution",),
    "DecomposeOpsForInference": ("normalised convolution", "BatchNormalization"),
    "EliminateCommonSubexpr": ("a node twice",),
    "FoldConstant": ("constants alone", "constant node", "computed shape"),
    "DeadCodeElimination": ("constants alone", "computed shape", "sequence"),
    "RemoveRedundantReshape": ("reshaped twice",),
    "RewriteDataflowReshape": ("reshaped twice", "Flatten", "Squeeze", "Unsqueeze"),
    "ConvertLayout": _AROUND_CONVOLUTIONS,
    **dict.fromkeys(("FuseOps", "FuseTIR", "DataflowUseInplaceCalls"), _FUSED),
    "ConvTransposeToConv": ("ConvTranspose",),
    "ActivationsToMinMax": ("Clip", "PRelu", "LeakyRelu"),
    "PutConstantsSecond": ("constant node", "constants alone"),
    "PackWeights": (
        *_AROUND_CONVOLUTIONS,
        *_OF_PRODUCTS,
        "Gemm",
        "product of views",
        "long product",
    ),
    "VectorizeActivations": ("Sigmoid", "Tanh", "Gelu", "Exp", "Erf", "Log", "Softmax"),
    **dict.fromkeys(("MultiplyIntegers", "UseLookupTables"), ("quantised layer",)),
    "GuardIndices": ("Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND"),
    "EinsumToMatmul": ("Einsum",),
    "SeparateWindows": ("MaxPool", "Resize"),
    "LowerSelections": ("TopK",),
    **dict.fromkeys(("LowerCumSum", "SumsToRanges"), ("CumSum",)),
    "LowerUnique": ("Unique",),
    "SquaresToProducts": ("spelled-out normalisation",),
    "CombineProducts": ("sibling layers",),
    "LowerProducts": ("product of views", "long product", "Conv"),
    "FuseRows": ("spelled-out normalisation", "Softmax", "LayerNormalization"),
    "StopBroadcastFusion": ("product of views", "long product"),
}


def pattern_with(operator: str) -> str:
    """The pattern that can add one of `PATTERNS_OWN`."""
    if operator == "Constant":
        return "constant node"
    return "optional" if operator.startswith("Optional") else "sequence"
