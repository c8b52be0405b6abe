"""Cuts small subgraphs from the user's models, for generated graphs to start from."""

from collections.abc import Sequence
from pathlib import Path

from tvm_harness.core.case import Case
from tvm_harness.hunt.jobs import CutSeedGraphs
from tvm_harness.steps.failures import Stop, step
from tvm_harness.steps.prepare import prepare
from tvm_harness.steps.session import Session
from tvm_harness.triage.variations import raise_unless_judged

_SEED_GRAPHS_PER_MODEL = 24


class SeedGraphs:
    """A model is cut up on first use, and its subgraphs are cached."""

    def __init__(self, session: Session, cases: Sequence[Case]) -> None:
        self.cases = cases
        self.warnings: list[str] = []
        self._session = session
        self._cut: dict[str, list[Path] | Stop] = {}

    def of(self, case: Case) -> list[Path] | Stop:
        if case.model.key not in self._cut:
            self._cut[case.model.key] = self._cut_up(case)
        return self._cut[case.model.key]

    def require(self, case: Case) -> None:
        """Report any problem with a model that the user named."""
        if isinstance(found := self.of(case), Stop):
            raise_unless_judged(found.failure)
            self.warnings.append(f"{case.model.name} is not used: {found.failure.first_line}")
        elif not found:
            self.warnings.append(f"{case.model.name} has no subgraph that a hunt can use")

    @step
    def _cut_up(self, case: Case) -> list[Path] | Stop:
        session = self._session
        with session.log_for(case) as log, session.reference_worker(log) as worker:
            if isinstance(model := prepare(session, case, log), Stop):
                return model
            bound, inputs = model.bound, model.input_sets[0].inputs

            def cut(folder: Path) -> list[str]:
                return worker.call(CutSeedGraphs(bound, inputs, _SEED_GRAPHS_PER_MODEL, folder))

            key = (session.onnx.versions, model.original.digest, bound, inputs)
            entry = session.cache.get("pieces", key, list[str], cut)
            return [entry.folder / name for name in entry.value]
