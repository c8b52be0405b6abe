"""Hunts around the model of a known defect that passes, since a fix may be partial or wrong."""

import contextlib
from collections.abc import Callable
from functools import partial
from pathlib import Path

from tvm_harness.hunt.checker_pool import CheckerPool
from tvm_harness.hunt.feedback import Feedback
from tvm_harness.hunt.jobs import GenerateGraph
from tvm_harness.hunt.regressions import KnownDefectRun
from tvm_harness.hunt.search import GraphResult, GraphSearch, generated_by
from tvm_harness.hunt.stats import HuntStats
from tvm_harness.workers.threads import in_order

# One fix often heals several defects, and their neighbours overlap.
_MOST_EACH, _LEAST_EACH, _IN_ALL = 60, 15, 480
# The neighbours of one batch do not learn from each other.
_BATCH = 10


def neighbours_each(defects: int) -> int:
    return max(min(_MOST_EACH, _IN_ALL // max(defects, 1)), _LEAST_EACH)


def hunt_neighbours(
    checkers: CheckerPool,
    search: GraphSearch,
    stats: HuntStats,
    passing: KnownDefectRun,
    count: int,
    at_once: int,
) -> set[str]:
    """Return the names of the defects that the neighbours show. The graphs depend on no seed."""
    name, causes = passing.defect.name, set[str]()

    def one(number: int, feedback: Feedback) -> GraphResult:
        with checkers.one(f"near-{name}-{number}") as checker:
            operators, start = checker.session.tvm.installation.operators, passing.generated.file
            job = GenerateGraph(
                f"{name} {number}",
                operators,
                checker.new_path(),
                seed_graph=Path(start),
                varies_nodes=True,
            )
            generated = generated_by(checker, job)
            seen = checker.check(generated, [passing.seen.level])
            graph = GraphResult(
                0, generated, seen, True, (), (), frozenset(passing.defect.operators)
            )
            return search.explain_failures(checker, graph, feedback)

    for first in range(0, count, _BATCH):
        numbers, feedback = range(first, min(first + _BATCH, count)), stats.collector.feedback()
        tasks: list[Callable[[], GraphResult]] = [partial(one, n, feedback) for n in numbers]
        with contextlib.closing(in_order(partial(next, iter(tasks), None), at_once)) as graphs:
            for number, graph in zip(numbers, graphs, strict=True):
                tried = stats.settle(graph, 0, search.seed, neighbour_of=name)
                stats.collector.learn(tried)
                causes.update(pattern.cause for pattern in tried.patterns)
                checkers.clear(f"near-{name}-{number}")
    return causes
