"""Cuts small subgraphs from the user's models, for generated graphs to start from."""

from collections.abc import Sequence
from pathlib import Path

from tvm_harness.core.case import Case
from tvm_harness.hunt.jobs import CutSeedGraphs
from tvm_harness.steps.failures import Stop, step
from tvm_harness.steps.prepare import prepare
from tvm_harness.steps.session import Session
from tvm_harness.steps.variations import raise_unless_judged

_SEED_GRAPHS_PER_MODEL = 24


class SeedGraphs:
    """A model is cut up on first use, and its subgraphs are cached."""

    def __init__(
        self, session: Session, cases: Sequence[Case], operators: tuple[str, ...] = ()
    ) -> None:
        """With `operators`, only the subgraphs that start at one of them are cut."""
        self.cases = cases
        self.are_named = bool(session.config.options.model)
        # The operators of the named models. They are all cut before the first graph.
        self.named_operators = frozenset[str]()
        self._operators = operators
        self._warnings: list[str] = []
        # For each model that was tried: whether any graph could start from it.
        self._was_used: dict[str, bool] = {}
        self._session = session
        self._cut: dict[str, list[Path] | Stop] = {}

    @property
    def warnings(self) -> list[str]:
        unused = [name for name, was_used in self._was_used.items() if not was_used]
        why = "is not used: no valid graph could be made from its subgraphs"
        return [*self._warnings, *(f"{name} {why}" for name in unused if self.are_named)]

    def note_use(self, case: Case, was_used: bool) -> None:
        self._was_used[case.model.name] = was_used or self._was_used.get(case.model.name, False)

    def of(self, case: Case) -> list[Path] | Stop:
        if case.model.key not in self._cut:
            self._cut[case.model.key] = self._cut_up(case)
        return self._cut[case.model.key]

    def require(self, case: Case) -> None:
        """Report any problem with a model that the user named."""
        if isinstance(found := self.of(case), Stop):
            raise_unless_judged(found.failure)
            self._warnings.append(f"{case.model.name} is not used: {found.failure.first_line}")
        elif not found:
            aim = f" with {' or '.join(self._operators)}" if self._operators else ""
            self._warnings.append(f"{case.model.name} has no subgraph{aim} that a hunt can use")

    @step
    def _cut_up(self, case: Case) -> list[Path] | Stop:
        session = self._session
        with session.log_for(case) as log, session.reference_worker(log) as worker:
            if isinstance(model := prepare(session, case, log), Stop):
                return model
            self.named_operators |= set(model.original.info.operators if self.are_named else ())
            bound, inputs = model.bound, model.input_sets[0].inputs

            def cut(folder: Path) -> list[str]:
                job = CutSeedGraphs(bound, inputs, _SEED_GRAPHS_PER_MODEL, folder, self._operators)
                return worker.call(job)

            key = (session.onnx.versions, model.original.digest, bound, inputs, self._operators)
            entry = session.cache.get("pieces", key, list[str], cut)
            return [entry.folder / name for name in entry.value]
