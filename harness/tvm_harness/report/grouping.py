"""Arranges a run's results as a matrix, and its failures by cause."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from tvm_harness.core.case import place_of
from tvm_harness.core.record import Record
from tvm_harness.core.result import CaseResult, Outcome, Status
from tvm_harness.failures.gate_status import GateStatus, gate_status_of
from tvm_harness.failures.origin import origin_of
from tvm_harness.suites.table import SUITES
from tvm_harness.wire.words import plural

_MARKS = {
    GateStatus.NEW: "new",
    GateStatus.KNOWN: "known",
    GateStatus.DIFFERENT: "different",
    GateStatus.STALE: "unexpected",
    GateStatus.ACCEPTED: "accepted",
}
_SUITE_ORDER = {name: position for position, name in enumerate(SUITES)}
Row = list[CaseResult | None]


class Grid(Record, frozen=True):
    """One suite's results: a row for each model, a column for each target and level."""

    suite: str
    columns: list[str]
    rows: dict[str, Row]


class FailureGroup(Record, frozen=True):
    """Results that went wrong in the same way."""

    results: list[CaseResult]
    # The levels at which the first of them passes.
    passes_at: list[str]

    @property
    def first(self) -> CaseResult:
        return self.results[0]

    @property
    def standing(self) -> GateStatus:
        return gate_status_of(self.first)

    @property
    def remark(self) -> str:
        shown = self.passes_at and self.first.outcome.is_defect
        return f" (passes at {', '.join(self.passes_at)})" if shown else ""


def in_order(results: Iterable[CaseResult]) -> list[CaseResult]:
    def place(result: CaseResult) -> tuple[object, ...]:
        suite = _SUITE_ORDER.get(result.suite, len(SUITES))
        return (suite, result.suite, row_of(result), *_column(result))

    return sorted(results, key=place)


def row_of(result: CaseResult) -> str:
    extras = ", ".join(part for part in (result.prepare, result.sizes) if part)
    return f"{result.model} ({extras})" if extras else result.model


def grids(results: Iterable[CaseResult]) -> list[Grid]:
    by_suite = defaultdict(list)
    for result in in_order(results):
        by_suite[result.suite].append(result)
    made = []
    for suite, members in by_suite.items():
        columns = {column: i for i, column in enumerate(sorted(set(map(_column, members))))}
        rows: dict[str, Row] = defaultdict(lambda: [None] * len(columns))  # noqa: B023
        # If two tests ran the same case, show the worse result.
        for result in sorted(members, key=lambda r: -gate_status_of(r).urgency):
            rows[row_of(result)][columns[_column(result)]] = result
        names = [f"{place} {label}" for place, _, label in columns]
        made.append(Grid(suite, names, dict(sorted(rows.items()))))
    return made


def same_program(result: CaseResult, row: Sequence[CaseResult | None]) -> str | None:
    """The first level in the row that compiled to the same program."""
    for other in row:
        if other is result or result.build is None:
            break
        is_same = other and other.build and other.build.program == result.build.program
        if other and is_same and _column(other)[0] == _column(result)[0]:
            return other.level_label
    return None


def by_origin(results: Iterable[CaseResult]) -> list[FailureGroup]:
    """Group all the results except plain passes by cause, most urgent first."""
    passes = defaultdict(list)
    groups = defaultdict(list)
    for result in in_order(results):
        if result.outcome is Outcome.PASS:
            passes[_line(result)].append(result.level_label)
        if result.status is not Status.OK or gate_status_of(result).is_bad:
            groups[likeness(result)].append(result)
    found = [FailureGroup(members, passes[_line(members[0])]) for members in groups.values()]
    return sorted(found, key=lambda cause: cause.standing.urgency)


def tally(results: Sequence[CaseResult]) -> str:
    counts = Counter(map(gate_status_of, results))
    parts = [
        f"{counts[each]} {each}" if each.is_counted_as_it_is else plural(counts[each], each)
        for each in GateStatus
        if counts[each]
    ]
    return f"{plural(len(results), 'case')}: {', '.join(parts) or 'none ran'}"


def _column(result: CaseResult) -> tuple[str, bool, str]:
    place = " ".join(place_of(result.device, result.target))
    return (place, not isinstance(result.opt_level, int), result.level_label)


def _line(result: CaseResult) -> tuple[str, ...]:
    return (result.suite, row_of(result), _column(result)[0])


def likeness(result: CaseResult) -> tuple[object, ...]:
    """A key that is equal for results with the same cause, in any suite."""
    failure = result.failure
    measured = result.measurement
    gate_status = gate_status_of(result)
    if failure is not None:
        return (gate_status, origin_of(failure, result.model))
    if measured and gate_status in (GateStatus.REGRESSED, GateStatus.UNSETTLED):
        return (gate_status, result.id if measured.ratio else measured.verdict)
    return (gate_status, result.news)


def cell_words(result: CaseResult) -> tuple[str, str]:
    """The text of a matrix cell: the outcome or time, and a mark for its status."""
    gate_status = gate_status_of(result)
    measured = result.measurement
    if measured and gate_status not in (GateStatus.STALE, GateStatus.ACCEPTED):
        time = measured.time + (" emulated" if measured.fingerprint.emulated else "")
        return time, str(measured.verdict) if measured.verdict != "unchanged" else ""
    return str(result.outcome), _MARKS.get(gate_status, "")
