"""Fills the cache with what every export needs, on a core that the first build leaves idle."""

import contextlib
import threading
from collections.abc import Iterator

from tvm_harness.assess.checked_runs import NOISY_RUNS
from tvm_harness.assess.loader_check import example_command
from tvm_harness.core.case import Case
from tvm_harness.steps.compare import noise_of
from tvm_harness.steps.failures import Stop, step
from tvm_harness.steps.prepare import prepare
from tvm_harness.steps.session import Session
from tvm_harness.workers.log import Log


@contextlib.contextmanager
def head_start(session: Session, case: Case) -> Iterator[None]:
    """On leaving, it waits for the job in hand, which must not disturb a timing."""
    if session.config.at_once < 2:
        yield
        return
    is_needless = threading.Event()
    # The export does the same later, and then reports any failure.
    work = step(_fill_the_cache)
    thread = threading.Thread(target=work, args=(session, case, is_needless), daemon=True)
    thread.start()
    try:
        yield
    finally:
        is_needless.set()
    thread.join()


def _fill_the_cache(session: Session, case: Case, is_needless: threading.Event) -> None:
    example_command(session, case)
    with Log() as log:
        if is_needless.is_set() or isinstance(model := prepare(session, case, log), Stop):
            return
        for each in model.input_sets:
            if not is_needless.is_set():
                noise_of(
                    session, model.criteria, model.original.source, each.inputs, log, NOISY_RUNS
                )
