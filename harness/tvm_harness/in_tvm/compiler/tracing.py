"""Follows the passes of one build: announces each, and records those that change the module."""

from collections.abc import Callable, Sequence

import tvm
import tvm_ffi
from tvm import IRModule
from tvm.ir.transform import Pass, PassInfo

from tvm_harness.wire.build_spec import Offloaded
from tvm_harness.wire.worker_errors import Position

# Called after each pass with its name, and the module before and after it.
Observer = Callable[[str, IRModule, IRModule], None]
_CONTAINERS = ("sequential", "_pipeline", "f_zero_pipeline")


class Trace:
    def __init__(
        self, announce: Callable[[Position], None], observer: Observer | None = None
    ) -> None:
        self.stage = "passes"
        self.changed_by: tuple[str, ...] = ()
        self.latest: IRModule | None = None
        # None if the target names no library.
        self.offloaded: tuple[Offloaded, ...] | None = None
        self._announce = announce
        self._observer = observer
        self._open: list[tuple[str, IRModule]] = []

    def announce(self, name: str | None = None) -> None:
        self._announce(Position(self.stage, name, changed_by=self.changed_by))

    def apply(self, name: str, transform: Pass, module: IRModule) -> IRModule:
        self.announce(name)
        # A Sequential runs the passes that this one requires, as a pipeline would.
        result = tvm.transform.Sequential([transform])(module)
        self.finished(name, module, result)
        return result

    def apply_all(self, transforms: Sequence[Pass], module: IRModule) -> IRModule:
        for transform in transforms:
            module = self.apply(str(transform.info.name), transform, module)
        return module

    def instrument(
        self, skipped: Sequence[str] = (), outer: str | None = None
    ) -> tvm.instrument.PassInstrument:
        """An instrument for a pass context, to follow the passes that other code runs too."""
        trace = self

        class Instrument:
            def should_run(self, _: IRModule, info: PassInfo) -> bool:
                return str(info.name) not in skipped

            def run_before_pass(self, module: IRModule, info: PassInfo) -> None:
                trace._enter(str(info.name), module)

            def run_after_pass(self, module: IRModule, info: PassInfo) -> None:
                trace._leave(str(info.name), module, outer)

        return tvm.instrument.pass_instrument(Instrument)()

    def finished(self, name: str, before: IRModule, after: IRModule) -> None:
        is_new = self.stage == "passes" and name not in self.changed_by
        if is_new and not _is_unchanged(before, after):
            self.changed_by += (name,)
        # A copy, because a user's function may go on to change the module in place.
        self.latest = after.clone() if self.stage == "passes" else after
        if self._observer is not None:
            self._observer(name, before, after)

    def _enter(self, name: str, module: IRModule) -> None:
        if name in _CONTAINERS:
            return
        if not self._open:
            self.announce(name)
        self._open.append((name, module))

    def _leave(self, name: str, module: IRModule, outer: str | None) -> None:
        if name in _CONTAINERS:
            return
        # A pass may catch the error of an inner one, which then never reports its end.
        opened, before = self._open.pop()
        while opened != name:
            opened, before = self._open.pop()
        if not self._open:
            self.finished(name, before, module)
            self.announce(outer)


def _is_unchanged(before: IRModule, after: IRModule) -> bool:
    if before.same_as(after):
        return True
    # The modules of offloaded layers are compiled already, and have no structure to compare.
    sides = (module.without_attr("external_mods") for module in (before, after))
    return bool(tvm_ffi.structural_equal(*sides))
