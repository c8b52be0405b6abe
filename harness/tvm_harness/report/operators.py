"""Summarises the conformance suite by operator, with silent wrong answers first."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from tvm_harness.core.result import CaseResult, Outcome

COLUMNS = ("operator", "wrong answers", "crashes", "errors", "passes", "not judged")
Row = tuple[str, int, int, int, int, int]


def rows(results: Iterable[CaseResult]) -> list[Row]:
    counts = defaultdict[str, Counter[int]](Counter)
    for result in results:
        if result.operator is not None:
            counts[result.operator][_column(result.outcome)] += 1
    found = [(name, c[0], c[1], c[2], c[3], c[4]) for name, c in counts.items()]
    return sorted(found, key=lambda row: (-row[1], -row[2], -row[3], row[0]))


def _column(outcome: Outcome) -> int:
    """Its index among the columns that hold counts."""
    if outcome.is_wrong_answer:
        return 0
    if outcome in (Outcome.CRASH, Outcome.TIMEOUT):
        return 1
    if outcome.is_defect:
        return 2
    return 3 if outcome is Outcome.PASS else 4
