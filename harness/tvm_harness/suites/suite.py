"""The interface between a suite and the rest of the harness."""

from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from tvm_harness.core.case import Case
from tvm_harness.core.model import ModelSpec
from tvm_harness.core.record import Record
from tvm_harness.matrix.matrix import Matrix, Selection
from tvm_harness.steps.failures import Stop
from tvm_harness.steps.model_files import describe_model
from tvm_harness.steps.observation import Observation
from tvm_harness.steps.session import Session
from tvm_harness.workers.log import Log


class Suite(Record, frozen=True):
    name: str
    check: Callable[[Session, Case, Log], Observation]
    # Replaces the default models, devices and levels with the suite's own.
    select: Callable[[Session, Matrix, Selection], Selection] | None = None
    # Whether triage, which builds and runs from Python, would reproduce this defect.
    can_shrink: Callable[[Observation], bool] = lambda _: True
    # It runs only when its file is named, or with --nightly.
    is_opt_in: bool = False
    # Times a case that `check` has passed. A run does this after all of its checks.
    time: Callable[[Session, Case, Observation, Log], Observation] | None = None
    # It has too many models for a table, so the terminal summarises it by operator.
    is_by_operator: bool = False

    @property
    def is_timed(self) -> bool:
        return self.time is not None

    def cases(
        self, session: Session, matrix: Matrix, extra_levels: Iterable[str | int] = ()
    ) -> list[Case]:
        cases = []
        for part in matrix.parts():
            usual = part.selection(self.name)
            chosen = self.select(session, part, usual) if self.select else usual
            if matrix.operators:
                models = [s for s in chosen.models if _has_any(session, s, matrix.operators)]
                chosen = replace(chosen, models=models)
            cases += part.cases(chosen, extra_levels)
        return cases


def _has_any(session: Session, spec: ModelSpec, operators: Sequence[str]) -> bool:
    """A model that cannot be read is kept, so that its case reports why."""
    if spec.test is not None:
        return spec.test.operator in operators
    info = describe_model(session, spec)
    return isinstance(info, Stop) or not set(operators).isdisjoint(info.operators)
