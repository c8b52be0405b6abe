"""The interface between a suite and the rest of the harness."""

from collections.abc import Callable, Iterable

from tvm_harness.core.case import Case
from tvm_harness.core.record import Record
from tvm_harness.matrix.matrix import Matrix, Selection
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
    is_timed: bool = False
    # It has too many models for a table, so the terminal summarises it by operator.
    is_by_operator: bool = False

    def cases(
        self, session: Session, matrix: Matrix, extra_levels: Iterable[str | int] = ()
    ) -> list[Case]:
        cases = []
        for part in matrix.parts():
            usual = part.selection(self.name)
            chosen = self.select(session, part, usual) if self.select else usual
            cases += part.cases(chosen, extra_levels)
        return cases
