"""Lists the ways to simplify a graph: fewer nodes, then simpler nodes, then smaller tensors."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx

from tvm_harness.hunt.generator.graph_spec import GraphSpec, NodeSpec, schema_of
from tvm_harness.hunt.generator.resizing import data_of, resized, retyped, sizes_of
from tvm_harness.in_onnx.models.traits import USUAL_RANK
from tvm_harness.wire.tensors import Tensor, Value

_OPTIONAL = onnx.defs.OpSchema.FormalParameterOption.Optional
_VARIADIC = onnx.defs.OpSchema.FormalParameterOption.Variadic
# If a defect remains with the first operator of a family, it does not belong to the original one.
_FAMILIES = (
    (
        "Add",
        "Sub Mul Div Pow Mod PRelu Max Min Sum Mean BitwiseAnd BitwiseOr BitwiseXor And Or Xor",
    ),
    ("Add", "Equal Greater GreaterOrEqual Less LessOrEqual BitShift"),
    ("Max", "Min Sum Mean"),
    ("Greater", "Equal GreaterOrEqual Less LessOrEqual"),
    ("BitwiseAnd", "BitwiseOr BitwiseXor"),
    ("And", "Or Xor"),
    ("MatMul", "Gemm MatMulInteger"),
    ("ReduceSum", "ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2 ReduceLogSum"),
    ("ReduceSum", "ReduceLogSumExp ReduceSumSquare"),
    ("ReduceMax", "ReduceMin"),
    ("ReduceL1", "ReduceL2 ReduceLogSum ReduceSumSquare"),
    ("ArgMax", "ArgMin"),
    ("Softmax", "LogSoftmax Hardmax"),
    ("MaxPool", "AveragePool LpPool"),
    ("AveragePool", "LpPool"),
    ("GlobalAveragePool", "GlobalMaxPool GlobalLpPool"),
    ("LayerNormalization", "RMSNormalization"),
    ("Asin", "Acos Atan Asinh Acosh Atanh Sinh Cosh Tan"),
    ("Conv", "ConvTranspose"),
)
_NEUTRAL = {"strides": 1, "dilations": 1, "steps": 1, "repeats": 1, "kernel_shape": 1, "scales": 1}
_NEUTRAL |= {"pads": 0, "output_padding": 0}
_SMALL = 2


@dataclass(frozen=True)
class Simplification:
    # The same change to the same graph has the same name.
    name: str
    spec: GraphSpec
    is_swap: bool = False


def changes_of(spec: GraphSpec, values: Mapping[str, Value]) -> Iterator[Simplification]:
    """Most of these changes make the graph invalid. The caller must check that."""
    yield from _fewer_nodes(spec, values)
    yield from _plainer_leaves(spec)
    for place, call in enumerate(spec.calls):
        for name, changed in _plainer_call(spec, place, call, values):
            yield Simplification(f"{call.outputs[0]}: {name}", changed)
    yield from _smaller(spec)
    yield from _swaps(spec)


def _fewer_nodes(spec: GraphSpec, values: Mapping[str, Value]) -> Iterator[Simplification]:
    calls = spec.calls
    if len(calls) > 1:
        for call in calls:
            yield Simplification(f"only {call.outputs[0]}", _part(spec, values, [call]))
    if len(spec.outputs) > 1:
        for name in spec.outputs:
            yield Simplification(f"only the output {name}", replace(spec, outputs=(name,)))
    if len(calls) == 1:
        return
    for call in reversed(calls):
        rest = [other for other in calls if other is not call]
        yield Simplification(f"without {call.outputs[0]}", _part(spec, values, rest))
    for call in calls:
        for source in dict.fromkeys(filter(None, call.inputs[:2])):
            yield Simplification(f"{source} for {call.outputs[0]}", _bypassed(spec, call, source))


def _part(spec: GraphSpec, values: Mapping[str, Value], calls: list[NodeSpec]) -> GraphSpec:
    """Keep only these nodes.

    Tensors from the other nodes become inputs, or constants if they were.
    """
    part = replace(spec, calls=tuple(calls))
    made, settings = set(part.made), spec.settings
    edges = {n: values[n] for c in calls for n in c.inputs if n in spec.made and n not in made}
    leaves = {name: value for name, value in edges.items() if isinstance(value, np.ndarray)}
    varying, symbolic = spec.reached_from(spec.feeds), spec.reached_from(spec.symbols)
    constants = [name for name in leaves if name not in varying or name in settings]
    known = {
        spec.leaves[name].shape[axis]: symbol
        for name, axes in spec.symbols.items()
        for axis, symbol in axes.items()
    }
    symbols = dict(spec.symbols)
    for name in leaves:
        if name not in symbolic or name in constants:
            continue
        sizes = enumerate(leaves[name].shape)
        if axes := {axis: known[size] for axis, size in sizes if size in known}:
            symbols[name] = axes
    wanted = {*spec.outputs, *(n for c in spec.calls for n in c.inputs if n in part.unread)}
    outputs = tuple(name for name in part.made if name in wanted)
    return replace(part.with_leaves(leaves, constants), outputs=outputs, symbols=symbols)


def _bypassed(spec: GraphSpec, gone: NodeSpec, source: str) -> GraphSpec:
    def renamed(names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(source if name == gone.outputs[0] else name for name in names)

    calls = tuple(replace(c, inputs=renamed(c.inputs)) for c in spec.calls if c is not gone)
    return replace(spec, calls=calls, outputs=tuple(dict.fromkeys(renamed(spec.outputs))))


def _plainer_leaves(spec: GraphSpec) -> Iterator[Simplification]:
    if spec.symbols:
        yield Simplification("fixed sizes", replace(spec, symbols={}))
    for name, axes in spec.symbols.items():
        for axis in axes if len(axes) > 1 else ():
            fewer = {**spec.symbols, name: {a: s for a, s in axes.items() if a != axis}}
            yield Simplification(f"{name} fixed at {axis}", replace(spec, symbols=fewer))
    data = data_of(spec)
    for dtype in sorted({value.dtype.name for value in data.values()} - {"float32"}):
        yield Simplification(f"float32 for {dtype}", retyped(spec, dtype, "float32"))
    constants = sorted(spec.constants.intersection(data))
    for names in [constants, *([name] for name in constants if len(constants) > 1)]:
        if names:
            fed = replace(spec, constants=spec.constants.difference(names))
            yield Simplification(f"{' '.join(names)} as inputs", fed)
    for name, value in data.items():
        if value.dtype.kind == "i" and (value < 0).any():
            positive = np.asarray(np.where(value < 0, -1 - value, value))
            yield Simplification(f"{name} not negative", spec.with_leaves({name: positive}))


def _plainer_call(
    spec: GraphSpec, place: int, call: NodeSpec, values: Mapping[str, Value]
) -> Iterator[tuple[str, GraphSpec]]:
    def changed(**fields: Any) -> GraphSpec:
        return spec.with_call(place, replace(call, **fields))

    schema, given = schema_of(call.op, spec.opset), call.attributes
    needed = {name: value for name, value in given.items() if schema.attributes[name].required}
    if len(given) > len(needed) + 1:
        yield "no attributes", changed(attributes=needed)
    for name in given:
        if name not in needed:
            yield f"no {name}", changed(attributes={n: v for n, v in given.items() if n != name})
    if len(call.outputs) > 1:
        outputs = tuple(name for name in spec.outputs if name not in call.outputs[1:])
        yield "one output", replace(changed(outputs=call.outputs[:1]), outputs=outputs)
    for position, formal, name in reversed(list(call.formals(spec.opset))):
        before, after = call.inputs[:position], call.inputs[position + 1 :]
        if formal.option == _OPTIONAL:
            yield f"no {name}", changed(inputs=(*before, "", *after) if any(after) else before)
        if formal.option == _VARIADIC and len(call.inputs) > 2:
            yield f"no {name}", changed(inputs=before + after)
        if name in before and isinstance(value := values[name], np.ndarray):
            twin = f"{name}_{position}"
            apart = changed(inputs=(*before, twin, *after))
            yield (
                f"{name} once",
                apart.with_leaves({twin: value}, [twin] if name in spec.constants else []),
            )
    first = values.get(call.inputs[0]) if call.inputs else None
    rank = np.ndim(first) if isinstance(first, np.ndarray) else 0
    for name, value in given.items():
        for how, plainer in _plainer_numbers(name, np.asarray(value), rank):
            yield f"{name} {how}", changed(attributes={**given, name: plainer.tolist()})
    for _, formal, name in call.formals(spec.opset):
        if name in spec.constants and name in spec.settings:
            for how, plainer in _plainer_numbers(formal.name, spec.leaves[name], rank):
                yield f"{name} {how}", spec.with_leaves({name: plainer})


def _plainer_numbers(name: str, numbers: Tensor, rank: int) -> Iterator[tuple[str, Tensor]]:
    if name in ("axis", "axes"):
        if (numbers < 0).any():
            yield "from the start", np.asarray(np.where(numbers < 0, numbers + rank, numbers))
        for place in range(numbers.size if numbers.size > 1 else 0):
            yield f"without {numbers[place]}", np.delete(numbers, place)
    if name in _NEUTRAL:
        unusual = np.flatnonzero(numbers != _NEUTRAL[name])
        for places in [unusual, *unusual[:, None]] if len(unusual) > 1 else unusual[:, None]:
            plainer = numbers.copy()
            plainer[places] = _NEUTRAL[name]
            yield f"neutral at {places}", plainer


def _smaller(spec: GraphSpec) -> Iterator[Simplification]:
    data = data_of(spec)
    ranks = {value.ndim for value in data.values()}
    if (rank := max(ranks, default=0)) > USUAL_RANK:
        for axis in range(rank):
            yield Simplification(f"without axis {axis} of {rank}", _without_axis(spec, axis, rank))
    for name, value in data.items():
        if value.ndim > USUAL_RANK and value.size and name not in spec.symbols:
            yield Simplification(
                f"{name} below rank {value.ndim}", spec.with_leaves({name: value[0]})
            )
        for axis in (0, -1) if value.ndim < USUAL_RANK and name not in spec.symbols else ():
            lifted = np.expand_dims(value, axis).reshape(-1, 1) if axis else np.atleast_2d(value)
            yield Simplification(f"{name} as a matrix at {axis}", spec.with_leaves({name: lifted}))
    large = [size for size in sizes_of(spec) if size > _SMALL]
    if len(large) > 1:
        yield Simplification("all sizes small", resized(spec, dict.fromkeys(large, _SMALL)))
    for size in large:
        for less in (_SMALL, _SMALL + 1, _SMALL + 2):
            if less < size:
                yield Simplification(f"{less} for the size {size}", resized(spec, {size: less}))


def _without_axis(spec: GraphSpec, axis: int, rank: int) -> GraphSpec:
    """Remove an axis, counted in the tensors of highest rank and aligned as in broadcasting."""
    leaves, symbols = {}, dict(spec.symbols)
    for name, value in data_of(spec).items():
        if (own := axis - rank + value.ndim) >= 0 and value.ndim > 1 and value.size:
            leaves[name] = np.take(value, 0, own)
            axes = {a - (a > own): s for a, s in symbols.pop(name, {}).items() if a != own}
            symbols |= {name: axes} if axes else {}

    def renumbered(name: str, value: Any) -> Any:
        numbers = np.asarray(value)
        if name in ("axis", "axes", "perm"):
            numbers = np.where(numbers < 0, numbers + rank, numbers)
            kept = numbers[numbers != axis] if numbers.ndim else numbers
            return np.asarray(kept - (kept > axis))
        if name in _NEUTRAL and numbers.size:
            rows = numbers.reshape(2 if name == "pads" else 1, -1)
            own = axis - rank + rows.shape[1]
            return np.delete(rows, own, 1).ravel() if own >= 0 else numbers
        return numbers

    for name, parameter in spec.settings.items():
        if name in spec.leaves:
            leaves[name] = renumbered(parameter, spec.leaves[name])
    calls = []
    for call in spec.calls:
        lists = {n: v for n, v in call.attributes.items() if isinstance(v, int | list)}
        given = {**call.attributes, **{n: renumbered(n, v).tolist() for n, v in lists.items()}}
        calls.append(replace(call, attributes={n: v for n, v in given.items() if v != []}))
    return replace(spec.with_leaves(leaves), calls=tuple(calls), symbols=symbols)


def _swaps(spec: GraphSpec) -> Iterator[Simplification]:
    dtypes = {value.dtype.name for value in data_of(spec).values() if value.dtype.kind in "iu"}
    for dtype in sorted(dtypes - {"int32"}):
        yield Simplification(f"int32 for {dtype}", retyped(spec, dtype, "int32"), is_swap=True)
    for place, call in enumerate(spec.calls):
        plain = [first for first, others in _FAMILIES if call.op in others.split()]
        is_unary = len(call.inputs) == 1 and call.op != "Neg"
        for op in (["Neg"] if is_unary else []) + plain:
            swapped = spec.with_call(place, _as_call_of(op, call, spec))
            yield Simplification(f"{op} for {call.op} at {call.outputs[0]}", swapped, is_swap=True)


def _as_call_of(op: str, call: NodeSpec, spec: GraphSpec) -> NodeSpec:
    schema = schema_of(op, spec.opset)
    attributes = {n: value for n, value in call.attributes.items() if n in schema.attributes}
    return NodeSpec(op, call.inputs[: schema.max_input], call.outputs, attributes)
