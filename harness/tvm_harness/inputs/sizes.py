"""Decides each input's shape, and which sizes are fixed in the build."""

import re
import shlex
from collections.abc import Mapping, Sequence

from tvm_harness.core.case import Sizes
from tvm_harness.core.errors import UsageError
from tvm_harness.core.model import InputInfo
from tvm_harness.core.record import Record
from tvm_harness.inputs.size_expressions import evaluate_size
from tvm_harness.wire.build_spec import Shapes
from tvm_harness.wire.words import format_shape

# 1 and even sizes hide defects in broadcasting and rounding.
GUESS = 3
Shape = tuple[int, ...]


class SizePlan(Record, frozen=True):
    shapes: dict[str, Shape]
    # The shapes that TVM is given.
    declared: Shapes
    dims: dict[str, int]
    guessed: tuple[str, ...]


def parse_dims(texts: Sequence[str], flag: str = "--dim") -> dict[str, int]:
    dims = dict[str, int]()
    for text in (part for item in texts for part in _split_sizes(item)):
        match = re.fullmatch(r"\s*(.+?)\s*=\s*(\d+)\s*", text)
        if match is None:
            raise UsageError(f"{flag}={text}: write a name and a size, as in {flag}=N=3")
        if dims.setdefault(match[1], int(match[2])) != int(match[2]):
            both = (dims[match[1]], match[2])
            each = " ".join(dim_option({match[1]: size}, "--sizes") for size in both)
            raise UsageError(f"{flag} gives {match[1]} two sizes; for a case at each, write {each}")
    return dims


def _split_sizes(text: str) -> list[str]:
    """A comma inside brackets belongs to a name, as in `floordiv(h, 2)`."""
    parts = [""]
    for piece in text.split(","):
        is_open = sum(map(parts[-1].count, "([")) > sum(map(parts[-1].count, ")]"))
        parts[-1:] = [f"{parts[-1]},{piece}"] if is_open else [parts[-1], piece]
    return parts[1:]


def parse_sizes(dims: Sequence[str], shapes: Sequence[str]) -> Sizes:
    parsed_dims, parsed_shapes = parse_dims(dims), dict[str, Shape]()
    for text in shapes:
        match = re.fullmatch(r"([^=]+)=\s*[\[(]?\s*((?:\d+\s*[,x]\s*)*\d*)\s*[\])]?", text)
        if match is None:
            raise UsageError(f"--shape={text}: write one input's shape, as in --shape=x=1,3,48,320")
        shape = tuple(map(int, re.findall(r"\d+", match[2])))
        if parsed_shapes.setdefault(match[1], shape) != shape:
            raise UsageError(f"--shape gives {match[1]} two shapes; run once for each")
    return Sizes(parsed_dims, parsed_shapes)


def symbols(inputs: Sequence[InputInfo]) -> list[str]:
    return list(dict.fromkeys(d for info in inputs for d in info.dims or () if isinstance(d, str)))


def applied(sizes: Sizes, inputs: Sequence[InputInfo]) -> Sizes:
    """The part of `sizes` that applies to this model."""
    names, symbolic = {info.name for info in inputs}, symbols(inputs)
    dims = {name: size for name, size in sizes.dims.items() if name in symbolic}
    return Sizes(dims, {name: shape for name, shape in sizes.shapes.items() if name in names})


def fit(info: InputInfo, shape: Shape, dims: dict[str, int], origin: str) -> None:
    """Record in `dims` the sizes that `shape` implies, or raise if it does not fit."""
    if info.dims is None:
        return
    wanted = [dims.get(dim, dim) if isinstance(dim, str) else dim for dim in info.dims]
    if len(shape) == len(wanted):
        found = dict(dims)
        pairs = zip(info.dims, shape, strict=True)
        if all((found.setdefault(d, n) if isinstance(d, str) else d) == n for d, n in pairs):
            dims.update(found)
            return
    cause = (
        f"input {info.name!r} is {format_shape(shape)}, and the model takes {format_shape(wanted)}"
    )
    raise UsageError(f"{origin}: {cause}")


def plan_sizes(
    inputs: Sequence[InputInfo],
    bound: Mapping[str, tuple[Shape, str]],
    dims: Mapping[str, int],
    given: Mapping[str, tuple[Shape, str]],
    defaults: Mapping[str, int],
) -> SizePlan:
    """Sizes come from `bound` shapes, `dims`, the `given` values, `defaults`, and finally a guess.

    Each shape comes with its source, for messages. Only `bound` shapes are fixed in the build.
    """
    sizes: dict[str, int] = {}
    for info in inputs:
        if info.name in bound:
            fit(info, bound[info.name][0], sizes, bound[info.name][1])
    fixed = dict(sizes)
    sizes = {**dims, **sizes}
    for info in inputs:
        if info.name in given:
            fit(info, given[info.name][0], sizes, given[info.name][1])
    sizes = {**defaults, **sizes}
    names = symbols(inputs)
    guessed = [name for name in names if name not in sizes and not is_derived(name, names)]
    sizes |= dict.fromkeys(guessed, GUESS)
    for name in names:
        if name not in sizes:
            sizes[name] = evaluate_size(name, sizes) or 0
    shapes: dict[str, Shape] = {}
    declared: Shapes = {}
    for info in inputs:
        if info.kind != "tensor":
            continue
        if info.dims is not None:
            shapes[info.name] = tuple(sizes[d] if isinstance(d, str) else d for d in info.dims)
            declared[info.name] = tuple(fixed.get(str(d), d) for d in info.dims)
        elif known := bound.get(info.name) or given.get(info.name):
            shapes[info.name] = declared[info.name] = known[0]
        else:
            example = shlex.quote(f"--shape={info.name}=1,3,224,224")
            raise UsageError(f"input {info.name!r} has no shape; give it one, as in {example}")
    return SizePlan(shapes, declared, {name: sizes[name] for name in names}, tuple(guessed))


def shape_options(inputs: Sequence[InputInfo], plan: SizePlan) -> list[str]:
    """The `--shape` options that would bind this plan's guesses."""
    return [
        shlex.quote(f"--shape={info.name}={','.join(map(str, plan.shapes[info.name]))}")
        for info in inputs
        if info.name in plan.shapes and set(info.dims or ()) & set(plan.guessed)
    ]


def dim_option(dims: Mapping[str, object], flag: str = "--dim") -> str:
    """All the sizes as one option, quoted for a shell."""
    return shlex.quote(f"{flag}={','.join(f'{name}={size}' for name, size in dims.items())}")


def free_symbols(inputs: Sequence[InputInfo]) -> list[str]:
    """The symbols that are not derived from other symbols."""
    names = symbols(inputs)
    return [name for name in names if not is_derived(name, names)]


def is_derived(name: str, names: Sequence[str]) -> bool:
    """Whether it is a size such as `past + 1`: arithmetic on the model's other sizes."""
    return evaluate_size(name, dict.fromkeys(names, 1)) is not None
