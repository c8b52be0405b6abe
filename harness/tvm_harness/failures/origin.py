"""Decides whether two failures are the same. No other module compares their signatures."""

import re
from enum import Enum, auto
from typing import Literal

from msgspec.structs import replace

from tvm_harness.compare.repeats import SECOND_RUN
from tvm_harness.core.record import Record, key_of
from tvm_harness.core.result import CaseResult, Failure, Outcome
from tvm_harness.failures.signatures import generalised, is_match

COMPARE_STAGE = "compare"
_INTRINSIC = re.compile(r"\btirx?\.\w+")
_RAISED = (Outcome.IMPORT_ERROR, Outcome.COMPILE_ERROR, Outcome.RUN_ERROR)


class Match(Enum):
    """How the models of two failures are related, which decides how much must be equal."""

    SAME_MODEL = auto()
    # A subgraph has its own outputs, so any two mismatches with the same outcome are equal.
    SUBGRAPH = auto()
    # A subgraph in which an operator was replaced by a simpler one.
    OTHER_OPERATOR = auto()


class Origin(Record, frozen=True):
    """What identifies a failure. Stored histories contain a hash of these three fields."""

    outcome: Outcome
    signature: str
    # A mismatch is identified by its output names, which only have meaning in their own model.
    model: str = ""


def origin_of(failure: Failure, model: str = "", match: Match = Match.SAME_MODEL) -> Origin:
    """Pass `model` when failures of several models are compared."""
    signature = generalised(failure.signature) or failure.message
    if match is Match.SAME_MODEL:
        return Origin(failure.outcome, signature, model if failure.stage == COMPARE_STAGE else "")
    if failure.outcome.is_wrong_answer:
        signature = ""
    if match is Match.OTHER_OPERATOR:
        signature = f"{failure.stage} | {failure.pass_name} | {_without_operator(signature)}"
    return Origin(failure.outcome, signature)


def origin_digest(result: CaseResult) -> str:
    """The origin as histories store it. It is empty if TVM did not fail."""
    if result.failure is None or not result.outcome.is_defect:
        return ""
    return key_of(origin_of(result.failure, result.model))[:12]


def is_same_failure(one: Failure | None, other: Failure | None, match: Match) -> bool:
    if one is None or other is None:
        return False
    return origin_of(one, match=match) == origin_of(other, match=match)


def matches_expectation(failure: Failure, outcome: Outcome, signature: str) -> bool:
    """The expectation's signature may be in the form that an earlier release stored."""
    origin = origin_of(failure)
    return origin.outcome is outcome and is_match(signature, origin.signature)


# What a pass did to the calls of a graph. One that mistypes stops at a call that it made invalid.
Edit = Literal["replaces", "inserts", "removes", "reorders", "mistypes"]


class ReducedFailure(Record, frozen=True):
    """A failure of a graph that cannot be shrunk any further, at the lowest level that shows it."""

    origin: Origin
    operators: tuple[str, ...]
    level: str
    guilty_pass: str | None = None
    # The first run is correct and the second is wrong.
    keeps_state: bool = False
    # The Relax operators whose calls the guilty pass edited, and how.
    rewritten: tuple[str, ...] = ()
    edit: Edit = "replaces"

    @staticmethod
    def of(
        failure: Failure, operators: tuple[str, ...], level: str, guilty_pass: str | None = None
    ) -> "ReducedFailure":
        origin = origin_of(failure, match=Match.SUBGRAPH)
        keeps_state = SECOND_RUN in failure.signature
        return ReducedFailure(origin, operators, level, guilty_pass, keeps_state)


def is_same_defect(known: ReducedFailure, found: ReducedFailure, contains: bool = False) -> bool:
    """`contains` says that the graph of `found` contains the nodes that trigger `known`."""
    outcomes = (known.origin.outcome, found.origin.outcome)
    if all(each.is_wrong_answer for each in outcomes) and _is_same_edit(known, found):
        return True  # one wrong edit gives wrong values in one graph, and a wrong shape in another
    if (known.origin.outcome, known.guilty_pass) != (found.origin.outcome, found.guilty_pass):
        return False
    if known.edit != "replaces" and _is_same_edit(known, found):
        return True  # the message is about whichever call reads the edited one
    if not _stop_alike(known.origin.signature, found.origin.signature):
        return False
    if contains or known.operators == found.operators:
        return True
    if known.guilty_pass and known.keeps_state and found.keeps_state:
        return True
    if _is_same_edit(known, found):
        return True
    if known.origin.outcome not in _RAISED:
        return False
    # The same message from unrelated operators, such as an index out of bounds, is two defects.
    is_related = (
        known.guilty_pass
        or set(known.operators).intersection(found.operators)
        or _INTRINSIC.search(known.origin.signature)
    )
    return bool(is_related)


def _is_same_edit(known: ReducedFailure, found: ReducedFailure) -> bool:
    """Many ONNX operators are imported as the same Relax operator."""
    if not known.rewritten or known.guilty_pass != found.guilty_pass:
        return False
    # Which other calls are involved depends on the graph.
    if known.edit == found.edit and known.edit in ("inserts", "reorders", "mistypes"):
        return not set(known.rewritten).isdisjoint(found.rewritten)
    return known.rewritten == found.rewritten


def is_same_before_blame(known: ReducedFailure, found: ReducedFailure, needs_pass: bool) -> bool:
    """Whether `found` is the known defect, without the builds that find its guilty pass.

    `needs_pass` says that a lower level passes. Only an equal message then implies the same pass.
    """
    if (known.operators, known.level) != (found.operators, found.level):
        return False
    if needs_pass and not (found.origin.signature and found.origin == known.origin):
        return False
    return is_same_defect(known, replace(found, guilty_pass=known.guilty_pass))


def _stop_alike(known: str, found: str) -> bool:
    """Whether two signatures have the same stage and message. A mismatch has neither."""
    stages = {each.partition(" | ")[0] for each in (known, found) if " | " in each}
    return len(stages) < 2 and _without_operator(generalised(known)) == _without_operator(found)


def _without_operator(signature: str) -> str:
    return _INTRINSIC.sub("_", signature.rpartition(" | ")[2])
