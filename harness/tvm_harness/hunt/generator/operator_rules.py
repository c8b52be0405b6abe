"""How to generate each operator's arguments, where its schema does not say enough.

Unary operators and binary operators that broadcast need no entry here. Neither do flags, axes, and
float attributes with a default.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import numpy_helper

from tvm_harness.hunt.generator import indexing, windows
from tvm_harness.hunt.generator.graph_builder import (
    POSITIVE,
    Domain,
    GraphBuilder,
    Operand,
    element_of,
)

# Keyed by the schema's names. `operands` lists the inputs, and `results` is the number of outputs.
Arguments = dict[str, Any]
DTYPES = {"float32": 62, "float16": 9, "float64": 4, "int32": 8, "int64": 6, "bool": 3}
DTYPES |= {"int8": 2, "uint8": 3, "int16": 1, "uint16": 1, "uint32": 1, "uint64": 1}
_EQUATIONS = (
    *("ij->ji", "ij->i", "ii->i", "ij->", "i,i", "i,j->ij", "ij,jk", "ij,kj->ik", "ij,ij->ij"),
    *("ij,j->i", "bij,bjk->bik", "bij,bkj->bki", "...ij,...jk->...ik", "abc->cab", "...i->..."),
    *("bhqd,bhkd->bhqk", "abcd,dc->ab", "ij,jk,kl->il"),
)


@dataclass(frozen=True)
class OperatorRule:
    arguments: Callable[[GraphBuilder, Operand], Arguments] = lambda _, __: {}
    # The possible ranks of its first input.
    ranks: tuple[int, ...] = (0, 1, 1, 2, 2, 2, 3, 3, 4, 4, 4, 5)
    domain: Domain | None = None


def binary(builder: GraphBuilder, x: Operand) -> Arguments:
    operands = [x, builder.like(builder.beside(x.shape), x.dtype)]
    return {"operands": operands[:: builder.pick(1, 1, -1)]}


def _variadic(builder: GraphBuilder, x: Operand) -> Arguments:
    others = [
        builder.like(builder.beside(x.shape), x.dtype)
        for _ in range(builder.pick(0, 1, 1, 1, 2, 3))
    ]
    return {"operands": builder.rng.sample([x, *others], len(others) + 1)}


def _divided(builder: GraphBuilder, x: Operand) -> Arguments:
    divisor = builder.like(builder.beside(x.shape), x.dtype, builder.pick((1, 5), (1, 5), (-5, -1)))
    fmod = int(x.dtype.kind == "f" or builder.chance())
    return {"operands": [x, divisor][:: builder.pick(1, 1, 1, -1)], "fmod": fmod}


def _power(builder: GraphBuilder, x: Operand) -> Arguments:
    dtype = builder.pick(x.dtype, x.dtype, x.dtype, np.dtype("int64"), np.dtype("float32"))
    if builder.chance():
        return {"Y": builder.given(builder.pick(0, 0.5, 1, 2, 2, 3), dtype, 0.8)}
    return {"Y": builder.fresh(builder.beside(x.shape), dtype, (0, 3))}


def _where(builder: GraphBuilder, x: Operand) -> Arguments:
    condition = builder.like(builder.beside(x.shape), np.dtype(bool), constant=0.3)
    return {"operands": [condition, *binary(builder, x)["operands"]]}


def _clip(builder: GraphBuilder, x: Operand) -> Arguments:
    ends = {
        "min": builder.pick(0, 0, 1, -1 if x.dtype.kind != "u" else 0),
        "max": builder.pick(0, 1, 2, 6),
    }
    return {
        name: builder.maybe(builder.given(end, x.dtype, 0.8), 0.75) for name, end in ends.items()
    }


def matrix_for(builder: GraphBuilder, x: Operand, constant: float = 0.5) -> Operand:
    """A right operand of a product: a vector, a matrix, or a batch of them."""
    inner = x.shape[-1] if x.rank else 1
    batch = builder.beside(x.shape[:-2]) if builder.chance(0.3) else ()
    shape = (
        (inner,)
        if builder.chance(0.2)
        else (*batch, inner, builder.pick(inner, builder.size(), builder.size()))
    )
    return builder.like(shape, x.dtype, constant=constant)


def _product(builder: GraphBuilder, x: Operand) -> Arguments:
    if builder.chance(0.8):
        return {"B": matrix_for(builder, x)}
    rows = builder.pick((), (builder.size(),), (builder.pick(1, 2), builder.size()))
    return {"operands": [builder.like((*rows, x.shape[max(x.rank - 2, 0)]), x.dtype), x]}


def _integer_product(builder: GraphBuilder, x: Operand) -> Arguments:
    zeros = {
        f"{side}_zero_point": builder.maybe(builder.fresh((), x.dtype, (0, 3), 0.8))
        for side in "ab"
    }
    return {"B": matrix_for(builder, x), **zeros}


def _gemm(builder: GraphBuilder, x: Operand) -> Arguments:
    flip_a, flip_b, columns = builder.chance(0.3), builder.chance(), builder.size()
    rows, inner = x.shape[:: -1 if flip_a else 1]
    other = builder.like((columns, inner) if flip_b else (inner, columns), x.dtype)
    bias = builder.maybe(builder.like(builder.within((rows, columns)), x.dtype), 0.7)
    flips = {"transA": int(flip_a), "transB": int(flip_b)}
    return {"B": other, "C": bias, "beta": builder.pick(None, None, 0.0, 0.5, -2.0), **flips}


def _einsum(builder: GraphBuilder, x: Operand) -> Arguments:
    def terms(equation: str) -> list[str]:
        return equation.partition("->")[0].replace("...", "z").split(",")

    equation = builder.pick(*(each for each in _EQUATIONS if len(terms(each)[0]) == x.rank))
    sizes = {letter: builder.size() for letter in equation.replace("...", "z")}
    sizes |= dict(zip(terms(equation)[0], x.shape, strict=True))
    others = [
        builder.like([sizes[letter] for letter in term], x.dtype) for term in terms(equation)[1:]
    ]
    return {"operands": [x, *others], "equation": equation}


def _per_channel(*names: str) -> Callable[[GraphBuilder, Operand], Arguments]:
    def arguments(builder: GraphBuilder, x: Operand) -> Arguments:
        domains = (POSITIVE if name == "variance" else None for name in names)
        constant = builder.pick(1.0, 1.0, 0.5)
        return {
            "operands": [x, *(builder.fresh(x.shape[1:2], x.dtype, on, constant) for on in domains)]
        }

    return arguments


def _group_norm(builder: GraphBuilder, x: Operand) -> Arguments:
    return _per_channel("scale", "bias")(builder, x) | {
        "num_groups": windows.divisor(builder, x.shape[1])
    }


def _layer_norm(builder: GraphBuilder, x: Operand) -> Arguments:
    axis = builder.pick(-1, builder.axis(x.rank), builder.axis(x.rank))
    shape = x.shape[axis:] if builder.chance(0.85) else builder.within(x.shape[axis:])
    scale, bias = (builder.fresh(shape, x.dtype, constant=0.7) for _ in range(2))
    results = builder.pick(1, 1, 1, 1, 1, 3)
    return {
        "axis": axis,
        "Scale": scale,
        "scale": scale,
        "B": builder.maybe(bias),
        "results": results,
    }


def _quantised(builder: GraphBuilder, x: Operand) -> Arguments:
    axis, stored = (
        builder.axis(x.rank),
        builder.pick("int8", "uint8") if x.dtype.kind == "f" else x.dtype,
    )
    shape = builder.pick((), (x.shape[axis],))
    scale = builder.fresh(shape, x.dtype if x.dtype.kind == "f" else "float32", (0.05, 1), 0.9)
    zero = builder.maybe(builder.fresh(shape, stored, (0, 9), 0.9), 0.7)
    return {"operands": [x, scale, zero], "axis": axis}


def _reduced(builder: GraphBuilder, x: Operand) -> Arguments:
    return {"axes": builder.axes(x.rank) if x.rank and builder.chance(0.85) else None}


def _filled(builder: GraphBuilder, x: Operand) -> Arguments:
    value = numpy_helper.from_array(np.array([builder.pick(0, 1, 3)], x.dtype))
    return {"operands": [list(builder.beside(x.shape))], "value": builder.maybe(value, 0.8)}


def _range(builder: GraphBuilder, x: Operand) -> Arguments:
    step = builder.pick(1, 2, 3, -1, -2) * (0.5 if x.dtype.kind == "f" else 1)
    start = builder.pick(0, 0, 1, -3, 7)
    ends = (
        start,
        start + step * builder.size() + builder.pick(0, 1) * math.copysign(1, step),
        step,
    )
    return {"operands": [builder.given(np.array(each).astype(x.dtype)) for each in ends]}


def _other_dtype(builder: GraphBuilder) -> str:
    return builder.rng.choices(list(DTYPES), [min(weight, 6) for weight in DTYPES.values()])[0]


_ANY, _MATRIX, _IMAGE = OperatorRule().ranks, (2, 2, 3, 4), (3, 4, 4, 4, 4, 5)
_AXES = _ANY[1:]
_REDUCTIONS = "Sum Mean Max Min Prod L1 L2 LogSumExp SumSquare"

OPERATOR_RULES: dict[str, OperatorRule] = {
    **dict.fromkeys(("Log", "Sqrt", "Reciprocal"), OperatorRule(domain=(0.01, 50))),
    **dict.fromkeys(("Acos", "Asin", "Atanh"), OperatorRule(domain=(-0.99, 0.99))),
    "Acosh": OperatorRule(domain=(1.01, 50)),
    **dict.fromkeys(("Max", "Min", "Sum", "Mean"), OperatorRule(_variadic)),
    **dict.fromkeys(("Div", "Mod"), OperatorRule(_divided)),
    "Pow": OperatorRule(_power),
    "PRelu": OperatorRule(
        lambda builder, x: {"slope": builder.like(builder.within(x.shape), x.dtype, constant=0.7)}
    ),
    "BitShift": OperatorRule(
        lambda builder, x: {
            "Y": builder.fresh(builder.beside(x.shape), x.dtype, (0, 4)),
            "direction": builder.pick("LEFT", "RIGHT"),
        }
    ),
    "Where": OperatorRule(_where),
    "Clip": OperatorRule(_clip),
    "Gelu": OperatorRule(lambda builder, _: {"approximate": builder.maybe("tanh")}),
    "Dropout": OperatorRule(
        lambda builder, _: {"ratio": builder.maybe(0.25), "results": builder.pick(1, 1, 2)}
    ),
    "Cast": OperatorRule(lambda builder, _: {"to": element_of(_other_dtype(builder))}),
    "CastLike": OperatorRule(
        lambda builder, _: {"target_type": builder.fresh(builder.shape(1), _other_dtype(builder))}
    ),
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear"), OperatorRule(_quantised, _AXES)),
    "DynamicQuantizeLinear": OperatorRule(lambda _, __: {"results": 3}),
    # Products
    "MatMul": OperatorRule(_product, _AXES),
    "MatMulInteger": OperatorRule(_integer_product, _AXES),
    "Gemm": OperatorRule(_gemm, (2,)),
    "Einsum": OperatorRule(_einsum, (1, 2, 2, 3, 4)),
    # Reductions and normalisations
    **{f"Reduce{name}": OperatorRule(_reduced) for name in _REDUCTIONS.split()},
    "ReduceLogSum": OperatorRule(_reduced, domain=(0.01, 50)),
    "CumSum": OperatorRule(lambda builder, x: {"axis": builder.axis(x.rank)}, _AXES),
    "BatchNormalization": OperatorRule(
        _per_channel("scale", "bias", "mean", "variance"), (2, *_IMAGE)
    ),
    "InstanceNormalization": OperatorRule(_per_channel("scale", "bias"), _IMAGE),
    "GroupNormalization": OperatorRule(_group_norm, _IMAGE),
    "LayerNormalization": OperatorRule(_layer_norm, _AXES),
    "RMSNormalization": OperatorRule(
        lambda builder, x: _layer_norm(builder, x) | {"results": 1}, _AXES
    ),
    "MeanVarianceNormalization": OperatorRule(
        lambda builder, x: {"axes": builder.axes(x.rank)}, _MATRIX
    ),
    "LRN": OperatorRule(
        lambda builder, _: {"size": builder.pick(1, 3, 3, 5), "alpha": builder.maybe(0.5, 0.8)},
        _IMAGE,
    ),
    # Windows
    "Conv": OperatorRule(windows.convolution, _IMAGE),
    "ConvTranspose": OperatorRule(windows.transposed_convolution, _IMAGE),
    **dict.fromkeys(("AveragePool", "LpPool"), OperatorRule(windows.pool, _IMAGE)),
    "MaxPool": OperatorRule(
        lambda builder, x: windows.pool(builder, x) | {"results": builder.pick(1, 1, 1, 2)}, _IMAGE
    ),
    **dict.fromkeys(("GlobalAveragePool", "GlobalMaxPool"), OperatorRule(ranks=_IMAGE)),
    "GlobalLpPool": OperatorRule(lambda builder, _: {"p": builder.pick(None, 1, 3)}, _IMAGE),
    "Resize": OperatorRule(windows.resize, (2, *_IMAGE)),
    "GridSample": OperatorRule(windows.grid_sample, (4, 4, 4, 5)),
    "RoiAlign": OperatorRule(windows.regions, (4,)),
    "MaxRoiPool": OperatorRule(windows.whole_regions, (4,)),
    "DepthToSpace": OperatorRule(
        lambda builder, _: {"blocksize": builder.pick(1, 2, 2, 3), "mode": builder.maybe("CRD")},
        (4,),
    ),
    "SpaceToDepth": OperatorRule(lambda builder, _: {"blocksize": builder.pick(1, 2, 2, 3)}, (4,)),
    # Shapes and indices
    "Transpose": OperatorRule(
        lambda builder, x: {"perm": builder.maybe(builder.rng.sample(range(x.rank), x.rank), 0.85)}
    ),
    "Reshape": OperatorRule(indexing.reshape),
    "Flatten": OperatorRule(
        lambda builder, x: {"axis": builder.rng.randint(-x.rank, x.rank)}, _AXES
    ),
    "Squeeze": OperatorRule(indexing.squeeze, _AXES),
    "Unsqueeze": OperatorRule(indexing.unsqueeze, _ANY[:-1]),
    "Expand": OperatorRule(
        lambda builder, x: {"shape": list(builder.beside(builder.beside(x.shape)))}
    ),
    "Tile": OperatorRule(
        lambda builder, x: {"repeats": builder.rng.choices((1, 1, 2, 3), k=x.rank)}, _AXES
    ),
    "Concat": OperatorRule(indexing.concat, _AXES),
    "Split": OperatorRule(indexing.split, _AXES),
    "Slice": OperatorRule(indexing.strided_slice, _AXES),
    "Pad": OperatorRule(indexing.pad, _AXES),
    "Trilu": OperatorRule(
        lambda builder, _: {"k": builder.maybe(builder.rng.randint(-3, 3))}, _MATRIX
    ),
    "Gather": OperatorRule(indexing.gather, _AXES),
    "GatherElements": OperatorRule(indexing.gather_elements, _AXES),
    "GatherND": OperatorRule(indexing.gather_nd, _AXES),
    "ScatterElements": OperatorRule(indexing.scatter_elements, _AXES),
    "ScatterND": OperatorRule(indexing.scatter_nd, _AXES),
    "Compress": OperatorRule(indexing.compress, _AXES),
    "OneHot": OperatorRule(indexing.one_hot, (0, 1, 2, 3)),
    "TopK": OperatorRule(indexing.top_k, _AXES),
    "Unique": OperatorRule(lambda builder, _: {"results": builder.pick(1, 1, 2, 4)}, _AXES),
    "NonZero": OperatorRule(ranks=_AXES),
    "Shape": OperatorRule(
        lambda builder, x: {
            end: builder.maybe(builder.axis(x.rank + 1), 0.3) for end in ("start", "end")
        }
    ),
    "EyeLike": OperatorRule(lambda builder, _: {"k": builder.pick(None, 1, -1, 2)}, (2,)),
    "ConstantOfShape": OperatorRule(_filled),
    "Range": OperatorRule(_range),
}
