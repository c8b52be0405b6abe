"""Lists the ways to make a graph simpler: fewer nodes, then plainer ones, then smaller tensors."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx

from tvm_harness.in_onnx.drawing.draft import Call, Draft, schema_of
from tvm_harness.in_onnx.drawing.features import USUAL_RANK
from tvm_harness.in_onnx.drawing.resizing import data_of, resized, retyped, sizes_of
from tvm_harness.wire.tensors import Tensor, Value

_OPTIONAL = onnx.defs.OpSchema.FormalParameterOption.Optional
_VARIADIC = onnx.defs.OpSchema.FormalParameterOption.Variadic
# A defect that is still there with the first of a family is not that of the operator it had.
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
class Change:
    # The same change to the same graph has the same name.
    name: str
    draft: Draft
    is_swap: bool = False


def changes_of(draft: Draft, values: Mapping[str, Value]) -> Iterator[Change]:
    """Most of them leave no valid graph, which is for the caller to find out."""
    yield from _fewer_nodes(draft, values)
    yield from _plainer_leaves(draft)
    for place, call in enumerate(draft.calls):
        for name, changed in _plainer_call(draft, place, call, values):
            yield Change(f"{call.outputs[0]}: {name}", changed)
    yield from _smaller(draft)
    yield from _swaps(draft)


def _fewer_nodes(draft: Draft, values: Mapping[str, Value]) -> Iterator[Change]:
    calls = draft.calls
    if len(calls) > 1:
        for call in calls:
            yield Change(f"only {call.outputs[0]}", _part(draft, values, [call]))
    if len(draft.outputs) > 1:
        for name in draft.outputs:
            yield Change(f"only the output {name}", replace(draft, outputs=(name,)))
    if len(calls) == 1:
        return
    for call in reversed(calls):
        rest = [other for other in calls if other is not call]
        yield Change(f"without {call.outputs[0]}", _part(draft, values, rest))
    for call in calls:
        for source in dict.fromkeys(filter(None, call.inputs[:2])):
            yield Change(f"{source} for {call.outputs[0]}", _bypassed(draft, call, source))


def _part(draft: Draft, values: Mapping[str, Value], calls: list[Call]) -> Draft:
    """What the other nodes gave to these becomes an input, or a constant if it was one."""
    part = replace(draft, calls=tuple(calls))
    made, settings = set(part.made), draft.settings
    edges = {n: values[n] for c in calls for n in c.inputs if n in draft.made and n not in made}
    leaves = {name: value for name, value in edges.items() if isinstance(value, np.ndarray)}
    varying, symbolic = draft.reached_from(draft.feeds), draft.reached_from(draft.symbols)
    constants = [name for name in leaves if name not in varying or name in settings]
    known = {
        draft.leaves[name].shape[axis]: symbol
        for name, axes in draft.symbols.items()
        for axis, symbol in axes.items()
    }
    symbols = dict(draft.symbols)
    for name in (name for name in leaves if name in symbolic and name not in constants):
        sizes = enumerate(leaves[name].shape)
        if axes := {axis: known[size] for axis, size in sizes if size in known}:
            symbols[name] = axes
    wanted = {*draft.outputs, *(n for c in draft.calls for n in c.inputs if n in part.unread)}
    outputs = tuple(name for name in part.made if name in wanted)
    return replace(part.with_leaves(leaves, constants), outputs=outputs, symbols=symbols)


def _bypassed(draft: Draft, gone: Call, source: str) -> Draft:
    def renamed(names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(source if name == gone.outputs[0] else name for name in names)

    calls = tuple(replace(c, inputs=renamed(c.inputs)) for c in draft.calls if c is not gone)
    return replace(draft, calls=calls, outputs=tuple(dict.fromkeys(renamed(draft.outputs))))


def _plainer_leaves(draft: Draft) -> Iterator[Change]:
    if draft.symbols:
        yield Change("fixed sizes", replace(draft, symbols={}))
    for name, axes in draft.symbols.items():
        for axis in axes if len(axes) > 1 else ():
            fewer = {**draft.symbols, name: {a: s for a, s in axes.items() if a != axis}}
            yield Change(f"{name} fixed at {axis}", replace(draft, symbols=fewer))
    data = data_of(draft)
    for dtype in sorted({value.dtype.name for value in data.values()} - {"float32"}):
        yield Change(f"float32 for {dtype}", retyped(draft, dtype, "float32"))
    constants = sorted(draft.constants.intersection(data))
    for names in [constants, *([name] for name in constants if len(constants) > 1)]:
        if names:
            fed = replace(draft, constants=draft.constants.difference(names))
            yield Change(f"{' '.join(names)} as inputs", fed)
    for name, value in data.items():
        if value.dtype.kind == "i" and (value < 0).any():
            positive = np.asarray(np.where(value < 0, -1 - value, value))
            yield Change(f"{name} not negative", draft.with_leaves({name: positive}))


def _plainer_call(
    draft: Draft, place: int, call: Call, values: Mapping[str, Value]
) -> Iterator[tuple[str, Draft]]:
    def changed(**fields: Any) -> Draft:
        return draft.with_call(place, replace(call, **fields))

    schema, given = schema_of(call.op, draft.opset), call.attributes
    needed = {name: value for name, value in given.items() if schema.attributes[name].required}
    if len(given) > len(needed) + 1:
        yield "no attributes", changed(attributes=needed)
    for name in (name for name in given if name not in needed):
        yield f"no {name}", changed(attributes={n: v for n, v in given.items() if n != name})
    if len(call.outputs) > 1:
        outputs = tuple(name for name in draft.outputs if name not in call.outputs[1:])
        yield "one output", replace(changed(outputs=call.outputs[:1]), outputs=outputs)
    for position, formal, name in reversed(list(call.formals(draft.opset))):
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
                apart.with_leaves({twin: value}, [twin] * (name in draft.constants)),
            )
    rank = np.ndim(first) if isinstance(first := values.get(call.inputs[0]), np.ndarray) else 0
    for name, value in given.items():
        for how, plainer in _plainer_numbers(name, np.asarray(value), rank):
            yield f"{name} {how}", changed(attributes={**given, name: plainer.tolist()})
    for _, formal, name in call.formals(draft.opset):
        if name in draft.constants and name in draft.settings:
            for how, plainer in _plainer_numbers(formal.name, draft.leaves[name], rank):
                yield f"{name} {how}", draft.with_leaves({name: plainer})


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


def _smaller(draft: Draft) -> Iterator[Change]:
    data = data_of(draft)
    ranks = {value.ndim for value in data.values()}
    if (rank := max(ranks, default=0)) > USUAL_RANK:
        for axis in range(rank):
            yield Change(f"without axis {axis} of {rank}", _without_axis(draft, axis, rank))
    for name, value in data.items():
        if value.ndim > USUAL_RANK and value.size and name not in draft.symbols:
            yield Change(f"{name} below rank {value.ndim}", draft.with_leaves({name: value[0]}))
        for axis in (0, -1) if value.ndim < USUAL_RANK and name not in draft.symbols else ():
            lifted = np.expand_dims(value, axis).reshape(-1, 1) if axis else np.atleast_2d(value)
            yield Change(f"{name} as a matrix at {axis}", draft.with_leaves({name: lifted}))
    large = [size for size in sizes_of(draft) if size > _SMALL]
    if len(large) > 1:
        yield Change("all sizes small", resized(draft, dict.fromkeys(large, _SMALL)))
    for size in large:
        for less in (less for less in (_SMALL, _SMALL + 1, _SMALL + 2) if less < size):
            yield Change(f"{less} for the size {size}", resized(draft, {size: less}))


def _without_axis(draft: Draft, axis: int, rank: int) -> Draft:
    """Counted in the tensors of the highest rank, with which the others are aligned at the end."""
    leaves, symbols = {}, dict(draft.symbols)
    for name, value in data_of(draft).items():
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

    for name, parameter in draft.settings.items():
        if name in draft.leaves:
            leaves[name] = renumbered(parameter, draft.leaves[name])
    calls = []
    for call in draft.calls:
        lists = {n: v for n, v in call.attributes.items() if isinstance(v, int | list)}
        given = {**call.attributes, **{n: renumbered(n, v).tolist() for n, v in lists.items()}}
        calls.append(replace(call, attributes={n: v for n, v in given.items() if v != []}))
    return replace(draft.with_leaves(leaves), calls=tuple(calls), symbols=symbols)


def _swaps(draft: Draft) -> Iterator[Change]:
    dtypes = {value.dtype.name for value in data_of(draft).values() if value.dtype.kind in "iu"}
    for dtype in sorted(dtypes - {"int32"}):
        yield Change(f"int32 for {dtype}", retyped(draft, dtype, "int32"), is_swap=True)
    for place, call in enumerate(draft.calls):
        plain = [first for first, others in _FAMILIES if call.op in others.split()]
        is_unary = len(call.inputs) == 1 and call.op != "Neg"
        for op in ["Neg"] * is_unary + plain:
            swapped = draft.with_call(place, _as_call_of(op, call, draft))
            yield Change(f"{op} for {call.op} at {call.outputs[0]}", swapped, is_swap=True)


def _as_call_of(op: str, call: Call, draft: Draft) -> Call:
    schema = schema_of(op, draft.opset)
    attributes = {n: value for n, value in call.attributes.items() if n in schema.attributes}
    return Call(op, call.inputs[: schema.max_input], call.outputs, attributes)
