"""What the graphs so far teach those to come: what to keep clear of, and what to draw again."""

import random
from collections import Counter, deque
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from tvm_harness.compare.origin import is_same_defect, origin_of
from tvm_harness.core.hunt import Defect, Features, Sign, Tried, contains
from tvm_harness.core.record import Record
from tvm_harness.core.result import Failure

# Some graphs still meet a known defect, which shows whether its sign is too wide.
_MOST_AVOIDED = 0.95
# One that needs a pass hides only that pass's other defects.
_MOST_AVOIDED_AT_A_PASS = 0.7
_TELLING = 0.5
_MOST_SIGNS = 8
_REMEMBERED, _PLANS_KEPT = 2000, 8


class Weighed(Record, frozen=True):
    sign: Sign
    # The graphs with the sign that met its defect, and those that passed.
    met: int = 1
    passed: int = 0

    @property
    def precision(self) -> float:
        return self.met / (self.met + self.passed)


class Lessons(Record, frozen=True):
    defects: tuple[Defect, ...] = ()
    signs: tuple[Weighed, ...] = ()
    # For each pass: how many graphs it has changed, and the plans of the latest.
    changes: dict[str, tuple[int, tuple[tuple[str, ...], ...]]] = {}

    @property
    def telling(self) -> list[Sign]:
        return [each.sign for each in self.signs if each.precision >= _TELLING]

    def avoided(self, dice: random.Random) -> tuple[Features, ...]:
        def share(each: Weighed) -> float:
            return each.precision * (
                _MOST_AVOIDED_AT_A_PASS if each.sign.needs_pass else _MOST_AVOIDED
            )

        return tuple(each.sign.part for each in self.signs if dice.random() < share(each))

    def favoured(self, dice: random.Random) -> tuple[str, ...]:
        """The plan of a graph that made a pass change the module. Rare passes are likelier."""
        if not (changes := [self.changes[name] for name in sorted(self.changes)]):
            return ()
        return dice.choice(dice.choices(changes, [1 / count for count, _ in changes])[0][1])

    def explain(
        self, failure: Failure, level: str, features: Features, levels: Collection[str]
    ) -> Sign | None:
        """The sign that makes it a waste of time to shrink this failure."""
        origin = origin_of(failure).in_any_subgraph
        alike = [
            each
            for each in self.signs
            if (each.sign.outcome, each.sign.signature) == (origin.outcome, origin.signature)
            and (each.sign.level == level or each.sign.level not in levels)
        ]
        is_named = failure.is_in_build and failure.outcome.endswith("-error")
        for each in alike:
            if contains(features, each.sign.part) and (is_named or each.precision >= _TELLING):
                return each.sign
        return alike[0].sign if is_named and len(alike) >= _MOST_SIGNS else None


class Learner:
    """It is told of the graphs in their order, so what it knows depends on no timing."""

    def __init__(self) -> None:
        self.defects: dict[str, Defect] = {}
        self._signs: dict[Sign, Weighed] = {}
        self._passed: deque[Features] = deque(maxlen=_REMEMBERED)
        self._changed: Counter[str] = Counter()
        self._plans: dict[str, tuple[tuple[str, ...], ...]] = {}

    def lessons(self) -> Lessons:
        changes = {name: (self._changed[name], plans) for name, plans in self._plans.items()}
        return Lessons(tuple(self.defects.values()), tuple(self._signs.values()), changes)

    def known_as(self, defect: Defect, features: Features) -> Defect | None:
        """Also if its graph is a known one's, with a node more that shrinking could not remove."""
        within = {s.cause for s in self.lessons().telling if contains(features, s.part)}
        for other in self.defects.values():
            is_as_bad = (other.outcome, other.guilty_pass) == (defect.outcome, defect.guilty_pass)
            if is_same_defect(defect, other) or (is_as_bad and other.name in within):
                return other
        return None

    def add(self, defects: Sequence[Defect], signs: Sequence[Sign]) -> None:
        for defect in defects:
            self.defects.setdefault(defect.name, defect)
        for sign in signs:
            if (was := self._signs.get(sign)) is not None:
                self._signs[sign] = replace(was, met=was.met + 1)
            else:
                passed = sum(contains(graph, sign.part) for graph in self._passed)
                self._signs[sign] = Weighed(sign, passed=passed)

    def learn(self, tried: Tried) -> None:
        self.add(tried.defects, tried.signs)
        if not tried.has_failed:
            self._passed.append(tried.features)
            for sign, was in self._signs.items():
                if contains(tried.features, sign.part):
                    self._signs[sign] = replace(was, passed=was.passed + 1)
        self._changed.update(tried.changed_by)
        for name in tried.changed_by if tried.plan and not tried.is_from_a_model else ():
            self._plans[name] = (*self._plans.get(name, ()), tried.plan)[-_PLANS_KEPT:]
