"""Generates one graph, checks it, and diagnoses any failure that is not yet known."""

import dataclasses
import random
from collections.abc import Sequence

from msgspec.structs import replace

from tvm_harness.core.case import Level
from tvm_harness.core.errors import InfrastructureError
from tvm_harness.core.record import Record
from tvm_harness.failures.origin import Match, is_same_failure
from tvm_harness.hunt.checker import GraphChecker, LevelResult
from tvm_harness.hunt.diagnosis import TracedFailure, trace
from tvm_harness.hunt.feedback import Feedback
from tvm_harness.hunt.jobs import GeneratedGraph, GenerateGraph
from tvm_harness.hunt.options import Aim
from tvm_harness.hunt.pass_order import shuffled_level
from tvm_harness.hunt.records import FailurePattern
from tvm_harness.hunt.seed_graphs import SeedGraphs
from tvm_harness.steps.failures import Stop, failure_of
from tvm_harness.workers.worker import WorkerFailed

_FAVOURED, _FROM_THE_ZOO, _FROM_NAMED_MODELS = 0.15, 0.1, 0.5
_FAVOURED_FOR_A_PASS, _FOR_OWN_PASSES = 0.6, 0.3
# One graph in this many uses LLVM's optimiser, at its last level.
OPTIMISED_EVERY = 8
_MAX_CRASHES = 6


class GraphResult(Record, frozen=True):
    number: int
    generated: GeneratedGraph
    seen: Sequence[LevelResult]
    is_from_a_model: bool
    # The known patterns that explain its failures, and the failures that had to be diagnosed.
    met: Sequence[FailurePattern]
    traced: Sequence[TracedFailure]
    # The operators and passes that it was generated for, with no steering.
    aims: frozenset[str] = frozenset()


class GraphSearch(Record, frozen=True):
    seed: int
    levels: Sequence[Level]
    shuffles_passes: bool
    seed_graphs: SeedGraphs
    aim: Aim = Aim()
    # The harness's own passes in these levels, which get a share of the graphs.
    own_passes: Sequence[str] = ()

    @property
    def generates_levels(self) -> bool:
        return self.shuffles_passes or bool(self.aim.missing_passes)

    def graph(self, checker: GraphChecker, number: int, feedback: Feedback) -> GraphResult:
        generated = self.generate_graph(checker, number, feedback)
        seen, is_from_a_model = self.check(checker, number, generated), generated.uses_seed_graph
        aims = frozenset((*self.aim.operators, *self.aim.passes))
        if is_from_a_model and not aims:
            aims = self.seed_graphs.named_operators
        graph = GraphResult(number, generated, seen, is_from_a_model, (), (), aims)
        return self.explain_failures(checker, graph, feedback)

    def check(
        self, checker: GraphChecker, number: int, generated: GeneratedGraph
    ) -> list[LevelResult]:
        levels = list(self.levels)
        optimised = (
            [levels[-1].name]
            if self._rng(number, "optimise").random() < 1 / OPTIMISED_EVERY
            else []
        )
        if self.generates_levels:
            rng, wanted = self._rng(number, "passes"), self.aim.missing_passes
            levels.append(shuffled_level(rng, wanted, is_alone=not self.shuffles_passes))
        return checker.check(generated, levels, optimised)

    def explain_failures(
        self, checker: GraphChecker, graph: GraphResult, feedback: Feedback
    ) -> GraphResult:
        met, traced, names = [], [], [seen.level.name for seen in graph.seen]
        feedback = replace(feedback, aims=graph.aims)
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
        return replace(graph, met=met, traced=traced)

    def generate_graph(
        self, checker: GraphChecker, number: int, feedback: Feedback
    ) -> GeneratedGraph:
        rng, models = self._rng(number, "source"), self.seed_graphs
        share = _FROM_NAMED_MODELS if models.are_named else _FROM_THE_ZOO
        model = rng.choice(models.cases) if rng.random() < share and models.cases else None
        parts = models.of(model) if model else []
        operators = checker.session.tvm.installation.operators
        job = GenerateGraph(f"{self.seed} {number}", operators, checker.new_path())
        if not isinstance(parts, Stop) and parts:
            job = dataclasses.replace(
                job, seed_graph=rng.choice(parts), varies_nodes=models.are_named
            )
        elif self.aim.options:
            job = self._aimed(job, number, feedback)
        elif self.own_passes and rng.random() < _FOR_OWN_PASSES:
            job = dataclasses.replace(job, pass_name=rng.choice(self.own_passes))
        elif rng.random() < _FAVOURED:
            job = dataclasses.replace(job, plan=feedback.favoured(rng))
        if not (self.aim.options or job.varies_nodes):
            job = dataclasses.replace(job, avoided=feedback.avoided(self._rng(number, "steering")))
        generated = generated_by(checker, job)
        if model and job.seed_graph:
            models.note_use(model, generated.uses_seed_graph)
        return generated

    def _aimed(self, job: GenerateGraph, number: int, feedback: Feedback) -> GenerateGraph:
        rng, operators = self._rng(number, "aim"), self.aim.operators
        choice = rng.randrange(len(self.aim.options))
        if choice < len(operators):
            return dataclasses.replace(job, operator=operators[choice])
        name = self.aim.passes[choice - len(operators)]
        plan = feedback.favoured(rng, name) if rng.random() < _FAVOURED_FOR_A_PASS else ()
        return dataclasses.replace(job, pass_name=name, plan=plan)

    def _rng(self, number: int, purpose: str) -> random.Random:
        return random.Random(f"{self.seed} {number} {purpose}")


def generated_by(checker: GraphChecker, job: GenerateGraph) -> GeneratedGraph:
    crashes = 0
    while True:
        try:
            return checker.reference.call(dataclasses.replace(job, seed=f"{job.seed} {crashes}"))
        except WorkerFailed as failed:
            # onnxruntime can crash on a node that is not valid.
            crashes += 1
            if failed.worker_error.how == "raised" or crashes == _MAX_CRASHES:
                cause = failure_of(failed.worker_error).message
                raise InfrastructureError(
                    f"graph {job.seed} cannot be generated: {cause}"
                ) from None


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
