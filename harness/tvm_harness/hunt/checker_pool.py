"""Gives each thread of a hunt a checker, with a long-lived reference worker and its own folder."""

import contextlib
import queue
import shutil
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from tvm_harness.core.case import Case
from tvm_harness.core.errors import InfrastructureError
from tvm_harness.hunt.checker import GraphChecker
from tvm_harness.steps.failures import Stop
from tvm_harness.steps.session import Session
from tvm_harness.steps.tooling import choose_tooling
from tvm_harness.steps.variations import raise_unless_judged
from tvm_harness.store.cache import Cache
from tvm_harness.workers.compiler.imported_modules import ImportedModules
from tvm_harness.workers.log import Log
from tvm_harness.workers.worker import LazyWorker

# No generated graph needs more. A hang or a runaway allocation would otherwise block the hunt.
_MAX_SECONDS, _MAX_BYTES = 60, 4 * 2**30


class CheckerPool:
    def __init__(
        self, session: Session, case: Case, folder: Path, stack: contextlib.ExitStack
    ) -> None:
        config = session.config
        limits = replace(
            config.limits,
            seconds=config.options.case_timeout or min(config.limits.seconds, _MAX_SECONDS),
            memory=min(config.limits.memory, _MAX_BYTES),
        )
        # The builds of throwaway models do not belong in the user's cache.
        cache = stack.enter_context(contextlib.closing(Cache(folder / "cache")))
        config = replace(config, limits=limits, at_once=1)
        modules = stack.enter_context(contextlib.closing(ImportedModules(session.tvm, limits)))
        self.session = replace(session, config=config, cache=cache, modules=modules, progress=None)
        tooling = choose_tooling(session, case, not config.options.compile_only)
        if isinstance(tooling, Stop):
            raise_unless_judged(tooling.failure)
            raise InfrastructureError(tooling.failure.message)
        self.tooling = tooling
        self._place, self._folder = (case.device, case.target), folder
        self._idle = queue.SimpleQueue[LazyWorker]()
        log = stack.enter_context(Log())
        for _ in range(session.config.at_once):
            self._idle.put(stack.enter_context(session.reference_worker(log)))

    @contextlib.contextmanager
    def one(self, name: str) -> Iterator[GraphChecker]:
        """The checker's files are kept until `clear` is called with this name."""
        (folder := self._folder / name).mkdir()
        reference = self._idle.get()
        try:
            with (
                self.session.machine.shared(),
                contextlib.closing(Cache(folder / "cache")) as cache,
            ):
                session = replace(self.session, cache=cache)
                yield GraphChecker(session, self._place, self.tooling, reference, folder)
        finally:
            self._idle.put(reference)

    def clear(self, name: str) -> None:
        shutil.rmtree(self._folder / name, ignore_errors=True)


@contextlib.contextmanager
def open_checkers(session: Session, case: Case) -> Iterator[CheckerPool]:
    """A pool for this case's target and device."""
    with session.onnx.temporary_folder() as folder, contextlib.ExitStack() as stack:
        yield CheckerPool(session, case, Path(folder), stack)
