"""How to draw the arguments of each operator, as far as its schema does not say.

An operator with one input, or with two that broadcast, needs no line here. Nor do flags, axes and
floats with a default.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import numpy_helper

from tvm_harness.in_onnx.drawing import indexing, windows
from tvm_harness.in_onnx.drawing.canvas import POSITIVE, Canvas, Domain, Operand, element_of

# By the schema's names. `operands` gives the inputs in order, and `results` counts the outputs.
Arguments = dict[str, Any]
DTYPES = {"float32": 62, "float16": 9, "float64": 4, "int32": 8, "int64": 6, "bool": 3}
DTYPES |= {"int8": 2, "uint8": 3, "int16": 1, "uint16": 1, "uint32": 1, "uint64": 1}
_EQUATIONS = (
    *("ij->ji", "ij->i", "ii->i", "ij->", "i,i", "i,j->ij", "ij,jk", "ij,kj->ik", "ij,ij->ij"),
    *("ij,j->i", "bij,bjk->bik", "bij,bkj->bki", "...ij,...jk->...ik", "abc->cab", "...i->..."),
    *("bhqd,bhkd->bhqk", "abcd,dc->ab", "ij,jk,kl->il"),
)


@dataclass(frozen=True)
class Recipe:
    arguments: Callable[[Canvas, Operand], Arguments] = lambda _, __: {}
    # Of its first input.
    ranks: tuple[int, ...] = (0, 1, 1, 2, 2, 2, 3, 3, 4, 4, 4, 5)
    domain: Domain | None = None


def binary(d: Canvas, x: Operand) -> Arguments:
    operands = [x, d.like(d.beside(x.shape), x.dtype)]
    return {"operands": operands[:: d.pick(1, 1, -1)]}


def _variadic(d: Canvas, x: Operand) -> Arguments:
    others = [d.like(d.beside(x.shape), x.dtype) for _ in range(d.pick(0, 1, 1, 1, 2, 3))]
    return {"operands": d.dice.sample([x, *others], len(others) + 1)}


def _divided(d: Canvas, x: Operand) -> Arguments:
    divisor = d.like(d.beside(x.shape), x.dtype, d.pick((1, 5), (1, 5), (-5, -1)))
    fmod = int(x.dtype.kind == "f" or d.chance())
    return {"operands": [x, divisor][:: d.pick(1, 1, 1, -1)], "fmod": fmod}


def _power(d: Canvas, x: Operand) -> Arguments:
    dtype = d.pick(x.dtype, x.dtype, x.dtype, np.dtype("int64"), np.dtype("float32"))
    if d.chance():
        return {"Y": d.given(d.pick(0, 0.5, 1, 2, 2, 3), dtype, 0.8)}
    return {"Y": d.fresh(d.beside(x.shape), dtype, (0, 3))}


def _where(d: Canvas, x: Operand) -> Arguments:
    condition = d.like(d.beside(x.shape), np.dtype(bool), constant=0.3)
    return {"operands": [condition, *binary(d, x)["operands"]]}


def _clip(d: Canvas, x: Operand) -> Arguments:
    ends = {"min": d.pick(0, 0, 1, -1 * (x.dtype.kind != "u")), "max": d.pick(0, 1, 2, 6)}
    return {name: d.maybe(d.given(end, x.dtype, 0.8), 0.75) for name, end in ends.items()}


def matrix_for(d: Canvas, x: Operand, constant: float = 0.5) -> Operand:
    """A right operand of a product: a vector, a matrix, or a batch of them."""
    inner = x.shape[-1] if x.rank else 1
    batch = d.beside(x.shape[:-2]) if d.chance(0.3) else ()
    shape = (inner,) if d.chance(0.2) else (*batch, inner, d.pick(inner, d.size(), d.size()))
    return d.like(shape, x.dtype, constant=constant)


def _product(d: Canvas, x: Operand) -> Arguments:
    if d.chance(0.8):
        return {"B": matrix_for(d, x)}
    rows = d.pick((), (d.size(),), (d.pick(1, 2), d.size()))
    return {"operands": [d.like((*rows, x.shape[max(x.rank - 2, 0)]), x.dtype), x]}


def _integer_product(d: Canvas, x: Operand) -> Arguments:
    zeros = {f"{side}_zero_point": d.maybe(d.fresh((), x.dtype, (0, 3), 0.8)) for side in "ab"}
    return {"B": matrix_for(d, x), **zeros}


def _gemm(d: Canvas, x: Operand) -> Arguments:
    flip_a, flip_b, columns = d.chance(0.3), d.chance(), d.size()
    rows, inner = x.shape[:: -1 if flip_a else 1]
    other = d.like((columns, inner) if flip_b else (inner, columns), x.dtype)
    bias = d.maybe(d.like(d.within((rows, columns)), x.dtype), 0.7)
    flips = {"transA": int(flip_a), "transB": int(flip_b)}
    return {"B": other, "C": bias, "beta": d.pick(None, None, 0.0, 0.5, -2.0), **flips}


def _einsum(d: Canvas, x: Operand) -> Arguments:
    def terms(equation: str) -> list[str]:
        return equation.partition("->")[0].replace("...", "z").split(",")

    equation = d.pick(*(each for each in _EQUATIONS if len(terms(each)[0]) == x.rank))
    sizes = {letter: d.size() for letter in equation.replace("...", "z")}
    sizes |= dict(zip(terms(equation)[0], x.shape, strict=True))
    others = [d.like([sizes[letter] for letter in term], x.dtype) for term in terms(equation)[1:]]
    return {"operands": [x, *others], "equation": equation}


def _per_channel(*names: str) -> Callable[[Canvas, Operand], Arguments]:
    def arguments(d: Canvas, x: Operand) -> Arguments:
        domains = (POSITIVE if name == "variance" else None for name in names)
        constant = d.pick(1.0, 1.0, 0.5)
        return {"operands": [x, *(d.fresh(x.shape[1:2], x.dtype, on, constant) for on in domains)]}

    return arguments


def _group_norm(d: Canvas, x: Operand) -> Arguments:
    return _per_channel("scale", "bias")(d, x) | {"num_groups": windows.divisor(d, x.shape[1])}


def _layer_norm(d: Canvas, x: Operand) -> Arguments:
    axis = d.pick(-1, d.axis(x.rank), d.axis(x.rank))
    shape = x.shape[axis:] if d.chance(0.85) else d.within(x.shape[axis:])
    scale, bias = (d.fresh(shape, x.dtype, constant=0.7) for _ in range(2))
    results = d.pick(1, 1, 1, 1, 1, 3)
    return {"axis": axis, "Scale": scale, "scale": scale, "B": d.maybe(bias), "results": results}


def _quantised(d: Canvas, x: Operand) -> Arguments:
    axis, stored = d.axis(x.rank), d.pick("int8", "uint8") if x.dtype.kind == "f" else x.dtype
    shape = d.pick((), (x.shape[axis],))
    scale = d.fresh(shape, x.dtype if x.dtype.kind == "f" else "float32", (0.05, 1), 0.9)
    zero = d.maybe(d.fresh(shape, stored, (0, 9), 0.9), 0.7)
    return {"operands": [x, scale, zero], "axis": axis}


def _reduced(d: Canvas, x: Operand) -> Arguments:
    return {"axes": d.axes(x.rank) if x.rank and d.chance(0.85) else None}


def _filled(d: Canvas, x: Operand) -> Arguments:
    value = numpy_helper.from_array(np.array([d.pick(0, 1, 3)], x.dtype))
    return {"operands": [list(d.beside(x.shape))], "value": d.maybe(value, 0.8)}


def _range(d: Canvas, x: Operand) -> Arguments:
    step = d.pick(1, 2, 3, -1, -2) * (0.5 if x.dtype.kind == "f" else 1)
    start = d.pick(0, 0, 1, -3, 7)
    ends = (start, start + step * d.size() + d.pick(0, 1) * math.copysign(1, step), step)
    return {"operands": [d.given(np.array(each).astype(x.dtype)) for each in ends]}


def _other_dtype(d: Canvas) -> str:
    return d.dice.choices(list(DTYPES), [min(weight, 6) for weight in DTYPES.values()])[0]


_ANY, _MATRIX, _IMAGE = Recipe().ranks, (2, 2, 3, 4), (3, 4, 4, 4, 4, 5)
_AXES = _ANY[1:]
_REDUCTIONS = "Sum Mean Max Min Prod L1 L2 LogSumExp SumSquare"

RECIPES: dict[str, Recipe] = {
    **dict.fromkeys(("Log", "Sqrt", "Reciprocal"), Recipe(domain=(0.01, 50))),
    **dict.fromkeys(("Acos", "Asin", "Atanh"), Recipe(domain=(-0.99, 0.99))),
    "Acosh": Recipe(domain=(1.01, 50)),
    **dict.fromkeys(("Max", "Min", "Sum", "Mean"), Recipe(_variadic)),
    **dict.fromkeys(("Div", "Mod"), Recipe(_divided)),
    "Pow": Recipe(_power),
    "PRelu": Recipe(lambda d, x: {"slope": d.like(d.within(x.shape), x.dtype, constant=0.7)}),
    "BitShift": Recipe(
        lambda d, x: {
            "Y": d.fresh(d.beside(x.shape), x.dtype, (0, 4)),
            "direction": d.pick("LEFT", "RIGHT"),
        }
    ),
    "Where": Recipe(_where),
    "Clip": Recipe(_clip),
    "Gelu": Recipe(lambda d, _: {"approximate": d.maybe("tanh")}),
    "Dropout": Recipe(lambda d, _: {"ratio": d.maybe(0.25), "results": d.pick(1, 1, 2)}),
    "Cast": Recipe(lambda d, _: {"to": element_of(_other_dtype(d))}),
    "CastLike": Recipe(lambda d, _: {"target_type": d.fresh(d.shape(1), _other_dtype(d))}),
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear"), Recipe(_quantised, _AXES)),
    "DynamicQuantizeLinear": Recipe(lambda _, __: {"results": 3}),
    # Products
    "MatMul": Recipe(_product, _AXES),
    "MatMulInteger": Recipe(_integer_product, _AXES),
    "Gemm": Recipe(_gemm, (2,)),
    "Einsum": Recipe(_einsum, (1, 2, 2, 3, 4)),
    # Reductions and normalisations
    **{f"Reduce{name}": Recipe(_reduced) for name in _REDUCTIONS.split()},
    "ReduceLogSum": Recipe(_reduced, domain=(0.01, 50)),
    "CumSum": Recipe(lambda d, x: {"axis": d.axis(x.rank)}, _AXES),
    "BatchNormalization": Recipe(_per_channel("scale", "bias", "mean", "variance"), (2, *_IMAGE)),
    "InstanceNormalization": Recipe(_per_channel("scale", "bias"), _IMAGE),
    "GroupNormalization": Recipe(_group_norm, _IMAGE),
    "LayerNormalization": Recipe(_layer_norm, _AXES),
    "RMSNormalization": Recipe(lambda d, x: _layer_norm(d, x) | {"results": 1}, _AXES),
    "MeanVarianceNormalization": Recipe(lambda d, x: {"axes": d.axes(x.rank)}, _MATRIX),
    "LRN": Recipe(lambda d, _: {"size": d.pick(1, 3, 3, 5), "alpha": d.maybe(0.5, 0.8)}, _IMAGE),
    # Windows
    "Conv": Recipe(windows.convolution, _IMAGE),
    "ConvTranspose": Recipe(windows.transposed_convolution, _IMAGE),
    **dict.fromkeys(("AveragePool", "LpPool"), Recipe(windows.pool, _IMAGE)),
    "MaxPool": Recipe(lambda d, x: windows.pool(d, x) | {"results": d.pick(1, 1, 1, 2)}, _IMAGE),
    **dict.fromkeys(("GlobalAveragePool", "GlobalMaxPool"), Recipe(ranks=_IMAGE)),
    "GlobalLpPool": Recipe(lambda d, _: {"p": d.pick(None, 1, 3)}, _IMAGE),
    "Resize": Recipe(windows.resize, (2, *_IMAGE)),
    "GridSample": Recipe(windows.grid_sample, (4, 4, 4, 5)),
    "RoiAlign": Recipe(windows.regions, (4,)),
    "MaxRoiPool": Recipe(windows.whole_regions, (4,)),
    "DepthToSpace": Recipe(
        lambda d, _: {"blocksize": d.pick(1, 2, 2, 3), "mode": d.maybe("CRD")}, (4,)
    ),
    "SpaceToDepth": Recipe(lambda d, _: {"blocksize": d.pick(1, 2, 2, 3)}, (4,)),
    # Shapes and indices
    "Transpose": Recipe(lambda d, x: {"perm": d.maybe(d.dice.sample(range(x.rank), x.rank), 0.85)}),
    "Reshape": Recipe(indexing.reshape),
    "Flatten": Recipe(lambda d, x: {"axis": d.dice.randint(-x.rank, x.rank)}, _AXES),
    "Squeeze": Recipe(indexing.squeeze, _AXES),
    "Unsqueeze": Recipe(indexing.unsqueeze, _ANY[:-1]),
    "Expand": Recipe(lambda d, x: {"shape": list(d.beside(d.beside(x.shape)))}),
    "Tile": Recipe(lambda d, x: {"repeats": d.dice.choices((1, 1, 2, 3), k=x.rank)}, _AXES),
    "Concat": Recipe(indexing.concat, _AXES),
    "Split": Recipe(indexing.split, _AXES),
    "Slice": Recipe(indexing.strided_slice, _AXES),
    "Pad": Recipe(indexing.pad, _AXES),
    "Trilu": Recipe(lambda d, _: {"k": d.maybe(d.dice.randint(-3, 3))}, _MATRIX),
    "Gather": Recipe(indexing.gather, _AXES),
    "GatherElements": Recipe(indexing.gather_elements, _AXES),
    "GatherND": Recipe(indexing.gather_nd, _AXES),
    "ScatterElements": Recipe(indexing.scatter_elements, _AXES),
    "ScatterND": Recipe(indexing.scatter_nd, _AXES),
    "Compress": Recipe(indexing.compress, _AXES),
    "OneHot": Recipe(indexing.one_hot, (0, 1, 2, 3)),
    "TopK": Recipe(indexing.top_k, _AXES),
    "Unique": Recipe(lambda d, _: {"results": d.pick(1, 1, 2, 4)}, _AXES),
    "NonZero": Recipe(ranks=_AXES),
    "Shape": Recipe(
        lambda d, x: {end: d.maybe(d.axis(x.rank + 1), 0.3) for end in ("start", "end")}
    ),
    "EyeLike": Recipe(lambda d, _: {"k": d.pick(None, 1, -1, 2)}, (2,)),
    "ConstantOfShape": Recipe(_filled),
    "Range": Recipe(_range),
}
