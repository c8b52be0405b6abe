"""The optimisation levels, each an explicit list of passes."""

import dataclasses
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from msgspec.structs import replace

from tvm_harness.core.case import Level, PassSetting
from tvm_harness.core.errors import UsageError
from tvm_harness.core.tuning_records import SAMPLED_LEVEL
from tvm_harness.wire.backends import BACKENDS, OPTION_NAMES
from tvm_harness.wire.build_spec import APPLY_DATABASE, PassCall
from tvm_harness.wire.words import nearest

UserPipeline = str | tuple[str | PassSetting, ...]
UserPipelines = Mapping[str, UserPipeline]
_WITHOUT = "-no-"
FAST, TUNED = "fast", "tuned"


def _passes(*names: str) -> tuple[PassCall, ...]:
    return tuple(PassCall(name) for name in names)


_DECOMPOSE = _passes("DecomposeOpsForInference")
_LEGALIZE = _passes("LegalizeOps")
_FOLD = _passes("FoldConstant", "DeadCodeElimination")
_ANNOTATE = _passes("AnnotateTIROpPattern")
_MERGE = _passes("FuseOps", "FuseTIR")
_FUSE = _ANNOTATE + _MERGE
_ALGEBRA = _passes(
    "EliminateCommonSubexpr",
    "ExpandMatmulOfSum",
    "AdjustMatmulOrder",
    "ReorderTakeAfterMatmul",
    "CombineParallelMatmul",
)


def _level_three(data_layout: str, kernel_layout: str) -> tuple[PassCall, ...]:
    conv = "relax.nn.conv2d"
    convert = PassCall("ConvertLayout", ({conv: [data_layout, kernel_layout]},), only_with=conv)
    # ConvertLayout segfaults on what FoldBatchnormToConv2D leaves, unless it is folded first.
    rewrite = (PassCall("FoldBatchnormToConv2D"), *_DECOMPOSE, *_FOLD, *_ALGEBRA, convert)
    return rewrite + _LEGALIZE + _FOLD + _FUSE


def _only_on(kind: str, calls: Iterable[PassCall]) -> tuple[PassCall, ...]:
    return tuple(dataclasses.replace(call, only_on=kind, code=None) for call in calls)


def _fast() -> tuple[PassCall, ...]:
    """Level 2 with what every back end adds, since only TVM can say which one a target needs."""
    rewrites: tuple[PassCall, ...] = ()
    fusion: tuple[PassCall, ...] = ()
    schedules: tuple[PassCall, ...] = ()
    for kind, backend in BACKENDS.items():
        rewrites += _only_on(kind, backend.fast_rewrites)
        fusion += _only_on(kind, backend.fast_fusion)
        schedules += _only_on(kind, backend.fast_schedules)
    return _DECOMPOSE + rewrites + _LEGALIZE + _FOLD + _ANNOTATE + fusion + _MERGE + schedules


BUILT_IN: dict[str, tuple[PassCall, ...]] = {
    "0": _DECOMPOSE + _LEGALIZE,
    "1": _DECOMPOSE + _LEGALIZE + _FOLD,
    "2": _DECOMPOSE + _LEGALIZE + _FOLD + _FUSE,
    "3": _level_three("NHWC", "OHWI"),
    FAST: _fast(),
    "stock": (),
    "blocked": _level_three("NCHW8c", "OIHW8i8o"),
    TUNED: _DECOMPOSE + _LEGALIZE + _FOLD + _FUSE + _passes(APPLY_DATABASE),
}


def _base_name(level: Level) -> str:
    """`3` for `3-no-ConvertLayout`."""
    return level.name.partition(_WITHOUT)[0]


def precision_of(level: Level, stated: Mapping[str, str]) -> str | None:
    """The narrower type that the level uses in place of float32, if any."""
    is_mixed = any(step.name == "ToMixedPrecision" for step in level.passes)
    return stated.get(_base_name(level), "float16" if is_mixed else None)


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
        advice = "choose 0 to 3" if name.isdigit() else nearest(name, [*BUILT_IN, *pipelines])
        raise UsageError(f"there is no level {name!r}; {advice}")
    for each in left_out:
        known = [*(step.name for step in level.passes), *OPTION_NAMES]
        if name == TUNED:
            known += [step.name for step in BUILT_IN[FAST]]
        # Only TVM can say which passes a function or its own pipeline runs.
        if each not in known and not (level.has_functions or level.is_stock):
            raise UsageError(f"level {name} has no pass {each!r}; {nearest(each, known)}")
        level = turned_off(level, each) if each in OPTION_NAMES else without(level, each)
    return level


def without(level: Level, pass_name: str) -> Level:
    passes = _leaving_out(level.passes, [pass_name])
    name = f"{level.name}{_WITHOUT}{pass_name}"
    return replace(level, name=name, passes=passes, without=(*level.without, pass_name))


def turned_off(level: Level, option_name: str) -> Level:
    name = f"{level.name}{_WITHOUT}{option_name}"
    return replace(level, name=name, options=level.options | {option_name: False})


def is_form_of_fast(level: Level) -> bool:
    """Whether it is `fast`, perhaps without some of its passes or options."""
    return _base_name(level) == FAST


def _leaving_out(passes: Iterable[PassCall], names: Collection[str]) -> tuple[PassCall, ...]:
    return tuple(step for step in passes if step.name not in names)


def before_scheduling(level: Level) -> Level:
    """The passes that make the kernels which are tuned."""
    late = {call.name for backend in BACKENDS.values() for call in backend.fast_schedules}
    return replace(level, passes=_leaving_out(level.passes, late))


def with_database(level: Level, folder: Path, tuned_from: str = SAMPLED_LEVEL) -> Level:
    """Set this folder on each pass that applies a tuning database and does not name one.

    `tuned` must make the same kernels as the level from which its records were tuned.
    """
    bare = PassCall(APPLY_DATABASE)
    if level.passes == _leaving_out(BUILT_IN[TUNED], level.without) and bare in level.passes:
        start = find_level(tuned_from, {})
        early = before_scheduling(start).passes
        passes = (*early, bare, *start.passes[len(early) :])
        level = replace(level, passes=_leaving_out(passes, level.without))
    with_folder = PassCall(APPLY_DATABASE, (str(folder),))
    steps = (with_folder if step == bare else step for step in level.passes)
    return replace(level, passes=tuple(steps))


def _users_level(name: str, definition: UserPipeline) -> Level:
    if not isinstance(definition, str):
        return Level(name, tuple(PassCall(s) if isinstance(s, str) else s.call for s in definition))
    if ":" in definition:
        return Level(name, (PassCall(definition),))
    return replace(find_level(definition, {}), name=name)


def levels_below(level: Level) -> list[Level]:
    """The numbered levels below this one, lowest first.

    For a named pipeline, that is all of them.
    """
    base = _base_name(level)
    return [find_level(str(number), {}) for number in range(int(base) if base.isdigit() else 4)]
