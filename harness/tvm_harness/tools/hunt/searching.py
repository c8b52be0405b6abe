"""Draws one graph of a hunt, judges it, and traces whatever fails in a way that is not known."""

import random
from collections.abc import Sequence

from tvm_harness.compare.origin import is_alike
from tvm_harness.core.case import Level
from tvm_harness.core.errors import InfrastructureError
from tvm_harness.core.hunt import Sign
from tvm_harness.core.record import Record
from tvm_harness.processes.worker import WorkerFailed
from tvm_harness.reference.graph_jobs import Draw, Drawn
from tvm_harness.steps.failures import Stop, failure_of
from tvm_harness.tools.hunt.judging import Judge, Seen
from tvm_harness.tools.hunt.lessons import Lessons
from tvm_harness.tools.hunt.pieces import Pieces
from tvm_harness.tools.hunt.shuffling import shuffled_level
from tvm_harness.tools.hunt.tracing import Traced, trace

_FAVOURED, _FROM_THE_ZOO, _FROM_NAMED_MODELS = 0.15, 0.1, 0.5
# Of so many graphs, one has LLVM's optimiser at its last level.
OPTIMISED_EVERY = 8
_MOST_CRASHES = 3


class Searched(Record, frozen=True):
    number: int
    drawn: Drawn
    seen: Sequence[Seen]
    is_from_a_model: bool
    # The signs that explain its failures, and those that had to be traced.
    met: Sequence[Sign]
    traced: Sequence[Traced]


class Search(Record, frozen=True):
    seed: int
    levels: Sequence[Level]
    is_shuffling: bool
    pieces: Pieces

    def graph(self, judge: Judge, number: int, lessons: Lessons) -> Searched:
        drawn, is_from_a_model = self.draw(judge, number, lessons)
        seen = self.judge(judge, number, drawn)
        return self.sort_out(judge, Searched(number, drawn, seen, is_from_a_model, (), ()), lessons)

    def judge(self, judge: Judge, number: int, drawn: Drawn) -> list[Seen]:
        levels = list(self.levels)
        optimised = [levels[-1].name] * (
            self._dice(number, "optimise").random() < 1 / OPTIMISED_EVERY
        )
        levels += [shuffled_level(self._dice(number, "passes"))] * self.is_shuffling
        return judge.judge(drawn, levels, optimised)

    def sort_out(self, judge: Judge, graph: Searched, lessons: Lessons) -> Searched:
        met, traced, names = [], [], [seen.level.name for seen in graph.seen]
        waiting = [(graph.drawn, seen) for seen in _distinct_failures(graph.seen)]
        while waiting:
            drawn, seen = waiting.pop(0)
            assert seen.failure is not None
            if sign := lessons.explain(seen.failure, seen.level.name, drawn.features, names):
                met.append(sign)
            elif seen.failure.outcome.is_defect:
                traced.append(trace(judge, drawn, seen, lessons))
                waiting += filter(None, [traced[-1].shrunk.rival])
        return Searched(graph.number, graph.drawn, graph.seen, graph.is_from_a_model, met, traced)

    def draw(self, judge: Judge, number: int, lessons: Lessons) -> tuple[Drawn, bool]:
        """With whether it starts from a part of a model."""
        session, dice, piece = judge.session, self._dice(number, "source"), None
        share = _FROM_NAMED_MODELS if session.config.options.model else _FROM_THE_ZOO
        if dice.random() < share and self.pieces.cases:
            pieces = self.pieces.of(dice.choice(self.pieces.cases))
            piece = None if isinstance(pieces, Stop) or not pieces else dice.choice(pieces)
        plan = lessons.favoured(dice) if piece is None and dice.random() < _FAVOURED else ()
        avoided = lessons.avoided(self._dice(number, "steering"))
        operators, crashes = session.tvm.installation.operators, 0
        while True:
            seed = f"{self.seed} {number} {crashes}"
            try:
                job = Draw(seed, operators, judge.new_path(), avoided, plan, piece)
                drawn = judge.reference.call(job)
                return drawn, drawn.is_from_the_piece
            except WorkerFailed as failed:
                # onnxruntime can crash on a node that is not valid.
                crashes += 1
                if failed.ending.how == "raised" or crashes == _MOST_CRASHES:
                    cause = failure_of(failed.ending).message
                    raise InfrastructureError(f"graph {number} cannot be drawn: {cause}") from None

    def _dice(self, number: int, purpose: str) -> random.Random:
        return random.Random(f"{self.seed} {number} {purpose}")


def _distinct_failures(seen: Sequence[Seen]) -> list[Seen]:
    """A numbered level that fails after a lower one has is taken to fail by the same cause."""
    distinct: list[Seen] = []
    for each in (each for each in seen if each.failure and each.failure.outcome.is_defect):
        is_shadowed = each.level.name.isdigit() and any(o.level.name.isdigit() for o in distinct)
        if not is_shadowed and not any(is_alike(each.failure, o.failure) for o in distinct):
            distinct.append(each)
    return distinct
