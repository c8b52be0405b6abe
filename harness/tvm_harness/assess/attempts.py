"""Tries the `--prepare` modes and the levels, the most promising first, until a build passes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial, reduce

from msgspec.structs import replace

from tvm_harness.assess.several_sizes import at_other_sizes
from tvm_harness.core.case import Case
from tvm_harness.core.model import BINDING_MODES
from tvm_harness.core.record import Record
from tvm_harness.core.result import CaseResult, Outcome, Status
from tvm_harness.matrix.levels import turned_off
from tvm_harness.runner.planning import PlannedCase
from tvm_harness.runner.run import Finished, run_cases
from tvm_harness.steps.prepare_modes import other_prepare_modes
from tvm_harness.steps.session import Session
from tvm_harness.steps.variations import Variation, raise_unless_judged
from tvm_harness.suites.table import ACCURACY
from tvm_harness.wire.build_options import BuildOption

Say = Callable[[str], None]


class Listener(Record, frozen=True):
    say: Say
    # It gets each result with its log at once, so that a killed run loses none.
    keep: Callable[[CaseResult, str | None], None]


class Attempt(Record, frozen=True):
    """If a symbolic build failed only at other sizes, it has the case with those."""

    variation: Variation
    finished: Finished
    # The same build, passing at other sizes.
    other_sizes: tuple[Variation, ...] = ()


_Levels = Callable[[Session, Sequence[Case], Listener], list[Attempt]]


def prepare_modes(
    session: Session, cases: Sequence[Case], tries_every_level: bool, listener: Listener
) -> Iterator[list[Attempt]]:
    """The attempts for each mode, until a level passes. A mode that the user chose is the only one.

    Unless every level is asked for, the last case is the one to ship, and the others stand in.
    """
    levels: _Levels = _every_level
    if not tries_every_level:
        shipped = list(_while_symbolic(session, cases[-1], listener))
        if shipped[-1].variation.passed:
            yield from ([each] for each in shipped)
            return
        levels = partial(_last_level_first, {each.variation.case.prepare: each for each in shipped})
    tried = levels(session, cases, listener)
    yield tried
    model = tried[0].variation.seen.model
    if model is None or cases[0].prepare or _any_passed(tried):
        return
    for mode in other_prepare_modes(session, cases[0], model):
        yield (tried := levels(session, [replace(case, prepare=mode) for case in cases], listener))
        if _any_passed(tried):
            return


def attempt(session: Session, cases: Sequence[Case], listener: Listener) -> list[Attempt]:
    return [_with_other_sizes(session, each, listener) for each in _run(session, cases, listener)]


def with_status(result: CaseResult, blocks: bool) -> CaseResult:
    """Expectations do not apply here, and a failure that has a workaround does not fail the run."""
    if result.outcome is Outcome.PASS:
        return replace(result, status=Status.OK, news=None)
    if blocks:
        return replace(result, status=Status.NEW, news=None)
    return replace(result, status=Status.KNOWN, news="assess found another way to build it")


def _run(session: Session, cases: Sequence[Case], listener: Listener) -> list[Attempt]:
    planned = [PlannedCase(ACCURACY, case, wants_hint=False) for case in cases]
    done = {}
    for finished in run_cases(session, planned):
        raise_unless_judged(finished.observation.failure)
        listener.keep(with_status(finished.result, blocks=True), finished.log)
        listener.say(f"{finished.result.id}: {finished.result.outcome}")
        done[finished.result.id] = finished
    return [Attempt(Variation(case, done[case.id].observation), done[case.id]) for case in cases]


def _with_other_sizes(session: Session, tried: Attempt, listener: Listener) -> Attempt:
    if not tried.variation.passed:
        return tried
    passing = []
    for sized in at_other_sizes(session, tried.variation):
        if sized.seen.outcome.is_defect:
            # It is run once more, to store the failure with its log.
            (again,) = _run(session, [sized.case], listener)
            if not again.variation.passed:
                return again
        elif sized.passed:
            listener.say(f"{sized.case.id}: {sized.seen.outcome}")
            passing.append(sized)
    return replace(tried, other_sizes=tuple(passing))


def _every_level(session: Session, cases: Sequence[Case], listener: Listener) -> list[Attempt]:
    at_once = session.config.at_once
    tried = attempt(session, cases[:at_once], listener)
    if _fails_at_every_level(tried[0]):
        return tried
    tried += attempt(session, cases[at_once:], listener)
    return _with_remedies(session, cases, tried, listener)


def _while_symbolic(session: Session, case: Case, listener: Listener) -> Iterator[Attempt]:
    """One level, in each mode that keeps the sizes as they are, until it passes."""
    (tried,) = attempt(session, [case], listener)
    yield tried
    if (model := tried.variation.seen.model) is None or case.prepare:
        return
    modes = other_prepare_modes(session, case, model, up_to=BINDING_MODES[0])
    while not tried.variation.passed and (mode := next(modes, None)):
        (tried,) = attempt(session, [replace(case, prepare=mode)], listener)
        yield tried


def _last_level_first(
    known: Mapping[str | None, Attempt], session: Session, cases: Sequence[Case], listener: Listener
) -> list[Attempt]:
    """`known` has the last level's attempts that were made already, by their modes."""
    last = known.get(cases[-1].prepare) or attempt(session, cases[-1:], listener)[0]
    if last.variation.passed:
        return [last]
    if _fails_at_every_level(last):
        # Blockers are sought at the lowest level, where no pass of ours adds any.
        return [replace(last, variation=replace(last.variation, case=cases[0]))]
    (first,) = attempt(session, cases[:1], listener)
    # A failure that the lowest level has too, such as a lost shape, is not due to any pass.
    is_shared = first.variation.fails_like(last.variation)
    between = [] if is_shared else attempt(session, cases[1:-1], listener)
    return _with_remedies(session, cases, [first, *between, last], listener)


def _fails_at_every_level(tried: Attempt) -> bool:
    failure = tried.variation.seen.failure
    return failure is not None and failure.stage in ("import", "reference")


def _with_remedies(
    session: Session, cases: Sequence[Case], tried: list[Attempt], listener: Listener
) -> list[Attempt]:
    for remedy in session.backend_of(cases[0]).remedies:
        if _any_passed(tried):
            break
        tried = [*tried, *attempt(session, _with_remedy(session, cases, remedy), listener)]
    return tried


def _with_remedy(
    session: Session, cases: Sequence[Case], remedy: Sequence[BuildOption]
) -> list[Case]:
    """The cases in which all these options are on, each with them turned off."""
    remedied = []
    for case in cases:
        if not set(remedy) <= set(session.options_of(case)):
            continue
        level = reduce(turned_off, (option.name for option in remedy), case.level)
        remedied.append(replace(case, level=level))
    return remedied


def _any_passed(tried: Sequence[Attempt]) -> bool:
    return any(each.variation.passed for each in tried)
