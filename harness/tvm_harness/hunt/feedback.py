"""What earlier graphs tell the generator: which nodes to avoid, and which plans to repeat."""

import random
from collections import Counter, deque
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from tvm_harness.core.record import Record
from tvm_harness.core.result import Failure, Outcome
from tvm_harness.failures.defects import Defect
from tvm_harness.failures.origin import Match, is_same_defect, origin_of
from tvm_harness.hunt.records import FailurePattern, Features, GraphRecord, contains

# Let some graphs trigger a known defect anyway, to detect a pattern that is too broad.
_MAX_AVOIDED = 0.95
# Avoid a pass's defect less often: it masks only other bugs in that pass.
_MAX_AVOIDED_AT_A_PASS = 0.7
_RELIABLE_PRECISION, _STRICT_PRECISION = 0.5, 0.9
_MAX_PATTERNS = 8
_REMEMBERED, _PLANS_KEPT = 2000, 8


class ScoredPattern(Record, frozen=True):
    pattern: FailurePattern
    # How many graphs with this pattern triggered its defect, and how many passed.
    met: int = 1
    passed: int = 0

    @property
    def precision(self) -> float:
        return self.met / (self.met + self.passed)


class Feedback(Record, frozen=True):
    defects: tuple[Defect, ...] = ()
    patterns: tuple[ScoredPattern, ...] = ()
    # For each pass: how many graphs it has changed, and the plans of the most recent ones.
    changes: dict[str, tuple[int, tuple[tuple[str, ...], ...]]] = {}
    # The operators and passes that a graph is aimed at. A known wrong answer in one of them excuses
    # only its own form of the operator.
    aims: frozenset[str] = frozenset()

    @property
    def reliable(self) -> list[FailurePattern]:
        return [each.pattern for each in self.patterns if self._is_reliable(each)]

    def possible_defects(self, outcome: Outcome, features: Features) -> list[Defect]:
        """The known defects of which a reduced graph may be an example."""
        if not (self.aims and outcome.is_wrong_answer):
            return list(self.defects)
        causes = {each.cause for each in self.reliable if contains(features, each.part)}
        causes |= {s.pattern.cause for s in self.patterns if contains(s.pattern.part, features)}
        return [d for d in self.defects if d.name in causes or not self._is_aimed_at(d)]

    def _is_aimed_at(self, defect: Defect) -> bool:
        return not self.aims.isdisjoint((*defect.operators, defect.guilty_pass))

    def _is_reliable(self, scored: ScoredPattern) -> bool:
        return scored.precision >= (_STRICT_PRECISION if self.aims else _RELIABLE_PRECISION)

    def avoided(self, rng: random.Random) -> tuple[Features, ...]:
        def share(each: ScoredPattern) -> float:
            return each.precision * (
                _MAX_AVOIDED_AT_A_PASS if each.pattern.needs_pass else _MAX_AVOIDED
            )

        return tuple(each.pattern.part for each in self.patterns if rng.random() < share(each))

    def favoured(self, rng: random.Random, only: str | None = None) -> tuple[str, ...]:
        """The plan of a graph that made a pass, or `only` that pass, change the module.

        Rarely active passes are preferred.
        """
        if not (changes := [self.changes[n] for n in sorted(self.changes) if only in (None, n)]):
            return ()
        return rng.choice(rng.choices(changes, [1 / count for count, _ in changes])[0][1])

    def explain(
        self, failure: Failure, level: str, features: Features, levels: Collection[str]
    ) -> FailurePattern | None:
        """The known pattern that matches this failure, if any. Such a failure is not shrunk."""
        origin = origin_of(failure, match=Match.SUBGRAPH)
        alike = [
            each
            for each in self.patterns
            if each.pattern.origin == origin
            and (each.pattern.level == level or each.pattern.level not in levels)
        ]
        is_named = failure.is_in_build and failure.outcome.endswith("-error")
        for each in alike:
            if contains(features, each.pattern.part) and (is_named or self._is_reliable(each)):
                return each.pattern
        return alike[0].pattern if is_named and len(alike) >= _MAX_PATTERNS else None


class FeedbackCollector:
    """It receives the graphs in order, so its state does not depend on timing."""

    def __init__(self) -> None:
        self.defects: dict[str, Defect] = {}
        self._patterns: dict[FailurePattern, ScoredPattern] = {}
        self._passed: deque[Features] = deque(maxlen=_REMEMBERED)
        self._changed: Counter[str] = Counter()
        self._plans: dict[str, tuple[tuple[str, ...], ...]] = {}

    def feedback(self) -> Feedback:
        changes = {name: (self._changed[name], plans) for name, plans in self._plans.items()}
        return Feedback(tuple(self.defects.values()), tuple(self._patterns.values()), changes)

    def known_as(self, defect: Defect, features: Features, aims: frozenset[str]) -> Defect | None:
        """The known defect that this is.

        Its graph may have extra nodes that could not be removed.
        """
        feedback = replace(self.feedback(), aims=aims)
        within = {s.cause for s in feedback.reliable if contains(features, s.part)}
        for other in feedback.possible_defects(defect.outcome, features):
            if is_same_defect(other.reduced, defect.reduced, contains=other.name in within):
                return other
        return None

    def add(self, defects: Sequence[Defect], patterns: Sequence[FailurePattern]) -> None:
        for defect in defects:
            self.defects.setdefault(defect.name, defect)
        for pattern in patterns:
            if (was := self._patterns.get(pattern)) is not None:
                self._patterns[pattern] = replace(was, met=was.met + 1)
            else:
                passed = sum(contains(graph, pattern.part) for graph in self._passed)
                self._patterns[pattern] = ScoredPattern(pattern, passed=passed)

    def learn(self, tried: GraphRecord) -> None:
        self.add(tried.defects, tried.patterns)
        if not tried.has_failed:
            self._passed.append(tried.features)
            for pattern, was in self._patterns.items():
                if contains(tried.features, pattern.part):
                    self._patterns[pattern] = replace(was, passed=was.passed + 1)
        self._changed.update(tried.changed_by)
        for name in tried.changed_by if tried.plan and not tried.is_from_a_model else ():
            self._plans[name] = (*self._plans.get(name, ()), tried.plan)[-_PLANS_KEPT:]
