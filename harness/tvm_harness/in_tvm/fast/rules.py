"""Schedules each kernel with the first of a back end's rules that applies to it."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass

import tvm
from tvm import IRModule, s_tir
from tvm.s_tir import Schedule
from tvm.target import Target
from tvm.tirx import PrimFunc

from tvm_harness.wire.build_spec import IS_SCHEDULED
from tvm_harness.wire.jobs import Changes


@dataclass(frozen=True)
class ScheduleRule:
    applies_to: Callable[[PrimFunc], bool]
    # With no changes, it gives the computed schedule. None leaves the kernel unscheduled.
    schedule: Callable[[PrimFunc, Target, Changes], Schedule | None]
    # The changes that tuning tries, the most promising first.
    changes_to_try: Callable[[PrimFunc, Target], list[Changes]]


@dataclass(frozen=True)
class ScheduleRules:
    """A back end's rules. Calling it runs the pass ScheduleKernels."""

    rules: tuple[ScheduleRule, ...]
    # What is then done to every kernel, whether or not it has a schedule.
    finish: Callable[[PrimFunc], PrimFunc]
    # If TVM's database rejects its traces, a tuning record holds only the changes.
    has_storable_traces: bool
    # What its rules do to a kernel before they schedule it, which a stored trace needs too.
    prepare: Callable[[PrimFunc], PrimFunc] = lambda kernel: kernel

    def __call__(self, module: IRModule, target: Target) -> IRModule:
        module = module.clone()
        for name, kernel in module.functions_items():
            if not isinstance(kernel, PrimFunc):
                continue
            is_tuned = IS_SCHEDULED in kernel.attrs
            if not is_tuned and (schedule := self.schedule(kernel, target, {})) is not None:
                kernel = schedule.mod["main"].with_attr(IS_SCHEDULED, True)
            module[name] = self.finish(kernel)
        return module

    def schedule(self, kernel: PrimFunc, target: Target, changes: Changes) -> Schedule | None:
        if rule := self._rule_for(kernel):
            with contextlib.suppress(s_tir.ScheduleError, tvm.error.InternalError):
                return rule.schedule(kernel, target, changes)
        return None

    def record(self, kernel: PrimFunc, target: Target, changes: Changes) -> s_tir.Trace:
        """The trace of a tuning record."""
        if self.has_storable_traces:
            schedule = self.schedule(kernel, target, changes)
            assert schedule is not None
            return schedule.trace
        schedule = Schedule(kernel)
        root = schedule.get_sblock("root")
        for name, value in changes.items():
            schedule.annotate(root, name, value)
        return schedule.trace

    def replay(self, kernel: PrimFunc, target: Target, trace: s_tir.Trace) -> Schedule | None:
        schedule = Schedule(self.prepare(kernel))
        trace.apply_to_schedule(schedule, remove_postproc=False)
        if self.has_storable_traces:
            return schedule
        stored = schedule.get(schedule.get_sblock("root")).annotations
        return self.schedule(kernel, target, {str(name): int(stored[name]) for name in stored})

    def changes_to_try(self, kernel: PrimFunc, target: Target) -> list[Changes]:
        rule = self._rule_for(kernel)
        return rule.changes_to_try(kernel, target) if rule else []

    def _rule_for(self, kernel: PrimFunc) -> ScheduleRule | None:
        return next((rule for rule in self.rules if rule.applies_to(kernel)), None)
