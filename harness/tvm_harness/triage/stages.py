"""Lists a model's Relax calls after the importer and after each pass."""

import contextlib
from itertools import pairwise

import msgspec

from tvm_harness.core.case import Case
from tvm_harness.core.record import Record
from tvm_harness.steps.build import build_spec_of
from tvm_harness.steps.failures import Stop
from tvm_harness.steps.prepare import prepare
from tvm_harness.steps.session import Session
from tvm_harness.wire.jobs import OutlineStages
from tvm_harness.workers.worker import WorkerFailed

# Calls of kernels and of fused functions all look alike.
_OPAQUE = ("call_tir", "function")


class RelaxCall(Record, frozen=True):
    text: str
    settings: dict[str, str]
    # The variables that it reads. Their names can be compared only within one build.
    reads: tuple[str, ...] = ()

    @property
    def operator(self) -> str:
        return self.text.partition("(")[0]


class Stage(Record, frozen=True):
    name: str
    calls: tuple[RelaxCall, ...]


def stages_of(session: Session, case: Case) -> list[Stage]:
    with session.log_for(case) as log, session.tvm.worker(log, session.config.limits) as worker:
        if isinstance(model := prepare(session, case, log), Stop):
            return []
        path = worker.scratch / "stages.jsonl"
        path.touch()
        with contextlib.suppress(WorkerFailed):
            worker.call(OutlineStages(build_spec_of(session, case, model), model.dims, path))
        return msgspec.json.Decoder(Stage).decode_lines(path.read_bytes())


def rewritten_by(session: Session, case: Case, pass_name: str) -> tuple[str, ...]:
    """The operators whose calls a pass replaces. It is empty if they are not known."""
    for before, after in pairwise(stages_of(session, case)):
        kept = [(call.text, call.settings) for call in after.calls]
        gone = [call for call in before.calls if (call.text, call.settings) not in kept]
        # A pass may also rename variables, so they count only if nothing else has changed.
        gone = gone or [call for call in before.calls if call not in after.calls]
        if after.name == pass_name and gone:
            operators = tuple(sorted({call.operator for call in gone}))
            return () if set(operators).intersection(_OPAQUE) else operators
    return ()
