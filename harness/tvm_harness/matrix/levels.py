"""The optimisation levels, each an explicit list of passes."""

import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from msgspec.structs import replace

from tvm_harness.core.case import Level, Pass
from tvm_harness.core.errors import UsageError
from tvm_harness.core.tuning_records import SAMPLED_LEVEL
from tvm_harness.wire.build_spec import (
    APPLY_DATABASE,
    DLIGHT,
    FAST_MATH,
    SCHEDULE_KERNELS,
    VECTORIZE_ACTIVATIONS,
)
from tvm_harness.wire.words import nearest

UserPipelines = Mapping[str, str | tuple[str | Pass, ...]]
_WITHOUT = "-no-"
FAST, TUNED = "fast", "tuned"


def _passes(*names: str) -> tuple[Pass, ...]:
    return tuple(Pass(name) for name in names)


_DECOMPOSE = _passes("DecomposeOpsForInference")
_LEGALIZE = _passes("LegalizeOps")
_FOLD = _passes("FoldConstant", "DeadCodeElimination")
_FUSE = _passes("AnnotateTIROpPattern", "FuseOps", "FuseTIR")
_ALGEBRA = _passes(
    "EliminateCommonSubexpr",
    "ExpandMatmulOfSum",
    "AdjustMatmulOrder",
    "ReorderTakeAfterMatmul",
    "CombineParallelMatmul",
)


def _level_three(data_layout: str, kernel_layout: str) -> tuple[Pass, ...]:
    conv = "relax.nn.conv2d"
    convert = Pass("ConvertLayout", ({conv: [data_layout, kernel_layout]},), only_with=conv)
    # ConvertLayout segfaults on what FoldBatchnormToConv2D leaves, unless it is folded first.
    rewrite = (Pass("FoldBatchnormToConv2D"), *_DECOMPOSE, *_FOLD, *_ALGEBRA, convert)
    return rewrite + _LEGALIZE + _FOLD + _FUSE


def _fast() -> tuple[Pass, ...]:
    """On a GPU, this leaves the passes of level 2."""
    conv = "relax.nn.conv2d"
    rewrite = (
        # CanonicalizeBindings removes the tuple of a batch normalisation, which would stop fusion.
        *_passes("CanonicalizeBindings", "ConvTransposeToConv"),
        *_passes("ActivationsToMinMax", "PutConstantsSecond"),
        Pass("ConvertLayout", ({conv: ["NHWC", "OIHW"]},), only_with=conv),
        Pass("PackWeights"),
    )
    before, after = (
        tuple(replace(step, cpu_only=True) for step in steps)
        for steps in (rewrite, _passes(SCHEDULE_KERNELS, VECTORIZE_ACTIVATIONS))
    )
    return _DECOMPOSE + before + _LEGALIZE + _FOLD + _FUSE + after


BUILT_IN: dict[str, tuple[Pass, ...]] = {
    "0": _DECOMPOSE + _LEGALIZE,
    "1": _DECOMPOSE + _LEGALIZE + _FOLD,
    "2": _DECOMPOSE + _LEGALIZE + _FOLD + _FUSE,
    "3": _level_three("NHWC", "OHWI"),
    FAST: _fast(),
    "stock": (),
    "blocked": _level_three("NCHW8c", "OIHW8i8o"),
    TUNED: _DECOMPOSE + _LEGALIZE + _FOLD + _FUSE + _passes(APPLY_DATABASE),
}


def precision_of(level: Level, stated: Mapping[str, str]) -> str | None:
    """The narrower type that the level uses in place of float32, if any."""
    is_mixed = any(step.name == "ToMixedPrecision" for step in level.passes)
    return stated.get(level.name.partition(_WITHOUT)[0], "float16" if is_mixed else None)


def check_names(pipelines: UserPipelines, with_precision: Iterable[str]) -> None:
    for name in with_precision:
        if name not in pipelines:
            raise UsageError(f"`precisions` names no pipeline {name!r}; {nearest(name, pipelines)}")
    for name, definition in pipelines.items():
        if name in BUILT_IN or not re.fullmatch(r"[A-Za-z][\w.-]*", name) or _WITHOUT in name:
            rule = "start with a letter, hold no '-no-' and differ from the built-in levels"
            raise UsageError(f"the pipeline name {name!r} must {rule}")
        if isinstance(definition, str) and ":" not in definition:
            find_level(definition, {})


def find_level(text: str, pipelines: UserPipelines) -> Level:
    """The level called `text`. `3-no-ConvertLayout` is level 3 without that pass."""
    name, *left_out = text.split(_WITHOUT)
    if name not in pipelines:
        name = re.sub(r"^-?[Oo](?=\d$)", "", name)
    if name in pipelines:
        level = _users_level(name, pipelines[name])
    elif name in BUILT_IN:
        level = Level(name, BUILT_IN[name], is_stock=name == "stock")
    else:
        choices = "0 to 3" if name.isdigit() else None
        advice = f"choose {choices}" if choices else nearest(name, [*BUILT_IN, *pipelines])
        raise UsageError(f"there is no level {name!r}; {advice}")
    for pass_name in left_out:
        names = [*(step.name for step in level.passes), FAST_MATH, DLIGHT]
        names += [step.name for step in BUILT_IN[FAST]] if name == TUNED else []
        # Only TVM can say which passes a function or its own pipeline runs.
        if pass_name not in names and not (level.has_functions or level.is_stock):
            raise UsageError(f"level {name} has no pass {pass_name!r}; {nearest(pass_name, names)}")
        level = without(level, pass_name)
    return level


def without(level: Level, pass_name: str) -> Level:
    passes = _leaving_out(level.passes, [pass_name])
    name = f"{level.name}{_WITHOUT}{pass_name}"
    return replace(level, name=name, passes=passes, without=(*level.without, pass_name))


def _leaving_out(passes: Iterable[Pass], names: Collection[str]) -> tuple[Pass, ...]:
    return tuple(step for step in passes if step.name not in names)


def before_scheduling(level: Level) -> Level:
    """The passes that make the kernels which are tuned."""
    late = (SCHEDULE_KERNELS, VECTORIZE_ACTIVATIONS)
    return replace(level, passes=_leaving_out(level.passes, late))


def with_database(level: Level, folder: Path, tuned_from: str = SAMPLED_LEVEL) -> Level:
    """Set this folder on each pass that applies a tuning database and does not name one.

    `tuned` must make the same kernels as the level from which its records were tuned.
    """
    bare = Pass(APPLY_DATABASE)
    if level.passes == _leaving_out(BUILT_IN[TUNED], level.without) and bare in level.passes:
        start = find_level(tuned_from, {})
        early = before_scheduling(start).passes
        passes = (*early, bare, *start.passes[len(early) :])
        level = replace(level, passes=_leaving_out(passes, level.without))
    steps = (replace(step, args=(str(folder),)) if step == bare else step for step in level.passes)
    return replace(level, passes=tuple(steps)) if bare in level.passes else level


def _users_level(name: str, definition: str | tuple[str | Pass, ...]) -> Level:
    if not isinstance(definition, str):
        return Level(name, tuple(Pass(s) if isinstance(s, str) else s for s in definition))
    if ":" in definition:
        return Level(name, (Pass(definition),))
    return replace(find_level(definition, {}), name=name)


def levels_below(level: Level) -> list[Level]:
    """The numbered levels below this one, lowest first.

    For a named pipeline, that is all of them.
    """
    base = level.name.partition(_WITHOUT)[0]
    return [find_level(str(number), {}) for number in range(int(base) if base.isdigit() else 4)]
