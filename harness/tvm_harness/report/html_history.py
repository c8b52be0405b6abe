"""The page's histories and details. They are split into parts that are unpacked on demand."""

from bisect import bisect_left
from collections.abc import Iterator
from typing import Any

import numpy as np

from tvm_harness.report.dates import creep_words, since_words, step_words
from tvm_harness.report.html_cases import details_of
from tvm_harness.report.timeline import Timeline

CASES_IN_A_PART = 100
# For each case. Its dates and steps still come from all of its runs.
_MAX_RUNS = 400


def runs_of(timeline: Timeline) -> dict[str, Any]:
    return {
        "runs": [[run.started, run.tvm] for run in timeline.runs],
        "ends": [end and [end.standing, end.outcome] for end in timeline.ends],
    }


def parts_of(timeline: Timeline) -> Iterator[list[dict[str, Any]]]:
    eventful = set(timeline.eventful)
    count = len(timeline.cases)
    for start in range(0, count, CASES_IN_A_PART):
        numbers = range(start, min(start + CASES_IN_A_PART, count))
        yield [
            _history(timeline, n, n in eventful) | details_of(timeline.cases[n]) for n in numbers
        ]


def _history(timeline: Timeline, number: int, is_eventful: bool) -> dict[str, Any]:
    column = timeline.marks[:, number]
    words = [since_words(timeline, number)] if is_eventful else []
    had_it = np.flatnonzero(column)
    first = 0
    if (hidden := len(had_it) - _MAX_RUNS) > 0:
        first = int(had_it[hidden])
        column = np.where(np.arange(len(column)) < first, 0, column)
    starts = np.flatnonzero(np.diff(column, prepend=-1))
    # For each range of runs with the same result: the index of its first run, and that result.
    found = {
        "stretches": np.column_stack([starts, column[starts]]).tolist(),
        "words": words,
        "hidden": max(hidden, 0),
    }
    if (chart := timeline.chart(number)) is None:
        return found
    words += [step_words(timeline, number, step) for step in chart.steps]
    words += [f"Slow creep: {creep_words(timeline, chart.creep)}."] if chart.creep else []
    start = bisect_left(chart.positions, first)

    def thousandths(values: Any) -> list[int]:
        return list(np.rint(1000 * values[start:]).astype(int).tolist())

    return found | {
        "steps": [step.night for step in chart.steps if step.night >= first],
        "gaps": np.diff(chart.positions[start:], prepend=0).tolist(),
        "levels": thousandths(chart.levels),
        "below": thousandths(chart.below),
        "above": thousandths(chart.above),
        "unpaired": chart.unpaired,
        "rebased": [each for each in chart.rebased if each[0] >= first],
    }
