"""Lists a model's Relax calls after the importer and after each pass."""

import contextlib

import msgspec

from tvm_harness.core.case import Case
from tvm_harness.core.record import Record
from tvm_harness.steps.build import build_spec_of
from tvm_harness.steps.failures import Stop
from tvm_harness.steps.prepare import prepare
from tvm_harness.steps.session import Session
from tvm_harness.wire.jobs import OutlineStages
from tvm_harness.workers.worker import WorkerFailed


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


def stages_of(session: Session, case: Case, only_used: bool = False) -> list[Stage]:
    with session.log_for(case) as log, session.tvm.worker(log, session.config.limits) as worker:
        if isinstance(model := prepare(session, case, log), Stop):
            return []
        path = worker.scratch / "stages.jsonl"
        path.touch()
        with contextlib.suppress(WorkerFailed):
            spec = build_spec_of(session, case, model)
            worker.call(OutlineStages(spec, model.dims, path, only_used))
        return msgspec.json.Decoder(Stage).decode_lines(path.read_bytes())
