"""Generates one graph, checks it, and diagnoses any failure that is not yet known."""

import random
from collections.abc import Sequence

from tvm_harness.core.case import Level
from tvm_harness.core.errors import InfrastructureError
from tvm_harness.core.record import Record
from tvm_harness.failures.origin import Match, is_same_failure
from tvm_harness.hunt.checker import GraphChecker, LevelResult
from tvm_harness.hunt.diagnosis import TracedFailure, trace
from tvm_harness.hunt.feedback import Feedback
from tvm_harness.hunt.jobs import GeneratedGraph, GenerateGraph
from tvm_harness.hunt.pass_order import shuffled_level
from tvm_harness.hunt.records import FailurePattern
from tvm_harness.hunt.seed_graphs import SeedGraphs
from tvm_harness.steps.failures import Stop, failure_of
from tvm_harness.workers.worker import WorkerFailed

_FAVOURED, _FROM_THE_ZOO, _FROM_NAMED_MODELS = 0.15, 0.1, 0.5
# One graph in this many uses LLVM's optimiser, at its last level.
OPTIMISED_EVERY = 8
_MAX_CRASHES = 3


class GraphResult(Record, frozen=True):
    number: int
    generated: GeneratedGraph
    seen: Sequence[LevelResult]
    is_from_a_model: bool
    # The known patterns that explain its failures, and the failures that had to be diagnosed.
    met: Sequence[FailurePattern]
    traced: Sequence[TracedFailure]


class GraphSearch(Record, frozen=True):
    seed: int
    levels: Sequence[Level]
    shuffles_passes: bool
    seed_graphs: SeedGraphs

    def graph(self, checker: GraphChecker, number: int, feedback: Feedback) -> GraphResult:
        generated, is_from_a_model = self.generate_graph(checker, number, feedback)
        seen = self.check(checker, number, generated)
        return self.explain_failures(
            checker, GraphResult(number, generated, seen, is_from_a_model, (), ()), feedback
        )

    def check(
        self, checker: GraphChecker, number: int, generated: GeneratedGraph
    ) -> list[LevelResult]:
        levels = list(self.levels)
        optimised = (
            [levels[-1].name]
            if self._rng(number, "optimise").random() < 1 / OPTIMISED_EVERY
            else []
        )
        if self.shuffles_passes:
            levels.append(shuffled_level(self._rng(number, "passes")))
        return checker.check(generated, levels, optimised)

    def explain_failures(
        self, checker: GraphChecker, graph: GraphResult, feedback: Feedback
    ) -> GraphResult:
        met, traced, names = [], [], [seen.level.name for seen in graph.seen]
        waiting = [(graph.generated, seen) for seen in _distinct_failures(graph.seen)]
        while waiting:
            generated, seen = waiting.pop(0)
            assert seen.failure is not None
            if pattern := feedback.explain(
                seen.failure, seen.level.name, generated.features, names
            ):
                met.append(pattern)
            elif seen.failure.outcome.is_defect:
                traced.append(trace(checker, generated, seen, feedback))
                waiting += filter(None, [traced[-1].shrunk.other_failure])
        return GraphResult(
            graph.number, graph.generated, graph.seen, graph.is_from_a_model, met, traced
        )

    def generate_graph(
        self, checker: GraphChecker, number: int, feedback: Feedback
    ) -> tuple[GeneratedGraph, bool]:
        """Also return whether the graph starts from a part of a model."""
        session, rng, seed_graph = checker.session, self._rng(number, "source"), None
        share = _FROM_NAMED_MODELS if session.config.options.model else _FROM_THE_ZOO
        if rng.random() < share and self.seed_graphs.cases:
            seed_graphs = self.seed_graphs.of(rng.choice(self.seed_graphs.cases))
            seed_graph = (
                None
                if isinstance(seed_graphs, Stop) or not seed_graphs
                else rng.choice(seed_graphs)
            )
        plan = feedback.favoured(rng) if seed_graph is None and rng.random() < _FAVOURED else ()
        avoided = feedback.avoided(self._rng(number, "steering"))
        operators, crashes = session.tvm.installation.operators, 0
        while True:
            seed = f"{self.seed} {number} {crashes}"
            try:
                job = GenerateGraph(seed, operators, checker.new_path(), avoided, plan, seed_graph)
                generated = checker.reference.call(job)
                return generated, generated.uses_seed_graph
            except WorkerFailed as failed:
                # onnxruntime can crash on a node that is not valid.
                crashes += 1
                if failed.worker_error.how == "raised" or crashes == _MAX_CRASHES:
                    cause = failure_of(failed.worker_error).message
                    raise InfrastructureError(
                        f"graph {number} cannot be generated: {cause}"
                    ) from None

    def _rng(self, number: int, purpose: str) -> random.Random:
        return random.Random(f"{self.seed} {number} {purpose}")


def _distinct_failures(seen: Sequence[LevelResult]) -> list[LevelResult]:
    """If several numbered levels fail, they are assumed to share the lowest one's cause."""
    distinct: list[LevelResult] = []
    for each in seen:
        if not each.failure or not each.failure.outcome.is_defect:
            continue
        is_shadowed = each.level.name.isdigit() and any(o.level.name.isdigit() for o in distinct)
        if not is_shadowed and not any(
            is_same_failure(each.failure, o.failure, Match.SUBGRAPH) for o in distinct
        ):
            distinct.append(each)
    return distinct
