"""Tries the `--prepare` modes, least intrusive first, and continues with the first that passes."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from pathlib import Path

from msgspec.structs import replace

from tvm_harness.assess.blockers import BlockerSearch
from tvm_harness.assess.export import export_build
from tvm_harness.assess.fast_builds import fast_without_its_defect, tuned_case
from tvm_harness.assess.level_timing import preference, time_levels
from tvm_harness.assess.next_steps import advice_when_blocked
from tvm_harness.core.assessment import INTERRUPTED, Assessment, Blocker, FailedMode, LevelTrial
from tvm_harness.core.case import Case
from tvm_harness.core.evidence import Evidence
from tvm_harness.core.record import Record
from tvm_harness.core.result import CaseResult, Outcome, Status
from tvm_harness.inputs.sizes import free_symbols
from tvm_harness.matrix.levels import turned_off
from tvm_harness.runner.planning import PlannedCase
from tvm_harness.runner.run import Finished, run_cases
from tvm_harness.steps.failures import Stop
from tvm_harness.steps.model_files import describe_model
from tvm_harness.steps.prepare import trace_graph
from tvm_harness.steps.prepare_modes import other_prepare_modes
from tvm_harness.steps.session import Session
from tvm_harness.steps.variations import Variation, raise_unless_judged
from tvm_harness.store.output_folders import OutputFolder
from tvm_harness.suites.table import ACCURACY
from tvm_harness.triage.lost_shapes import lost_shape_in
from tvm_harness.wire.build_options import BuildOption

Say = Callable[[str], None]
# The fraction of the budget that goes to the symbolic model, if the sizes had to be fixed.
_SYMBOLIC_SHARE = 0.1
_EMULATED = "times on an emulator do not predict those of the real device"


class Listener(Record, frozen=True):
    say: Say
    # It gets each result with its log at once, so that a killed run loses none.
    keep: Callable[[CaseResult, str | None], None]


class Attempt(Record, frozen=True):
    variation: Variation
    finished: Finished


class Assessed(Record, frozen=True):
    assessment: Assessment
    # The build that is exported.
    best: Variation | None


class AssessOptions(Record, frozen=True):
    # The seconds for extra input sets, and again for blockers.
    budget: float
    tuning_seconds: float | None = None
    is_timed: bool = True


def assess(
    session: Session,
    cases: Sequence[Case],
    options: AssessOptions,
    out: OutputFolder,
    listener: Listener,
    part: Path = Path(),
) -> Assessed:
    """`cases` are the requested levels of one model, target and set of sizes.

    The build is exported to the subfolder `part`.
    """
    budget, say = options.budget, listener.say
    session = replace(session, input_sets_deadline=time.monotonic() + budget)
    if missing := _missing_operators(session, cases[0]):
        say(f"TVM's importer has no {', '.join(missing)}")
    modes = list(_prepare_modes(session, cases, listener))
    last = modes[-1]
    case = cases[0]
    notes = _add_fast_builds(session, last, options, listener)
    passing = [each.variation for each in last if each.variation.passed]
    found = Assessment(
        verdict="ready" if passing else "blocked",
        name=case.model.name,
        target=case.target.text,
        device=case.device.name,
        notes=tuple(notes),
        prepare=last[0].variation.case.prepare,
        failed_ways=tuple(_failed(session, mode[0]) for mode in modes[: -1 if passing else None]),
    )
    if (model := last[0].variation.seen.model) is None:
        found = _without_a_reference(session, found, last[0].variation)
    else:
        dims = {name: model.dims[name] for name in free_symbols(model.original.info.inputs)}
        found = replace(found, dims=dims, was_guessed=bool(model.guessed))
        found = (
            _ready(session, found, last, options.is_timed, say)
            if passing
            else _blocked(session, found, last[0].variation, budget, say)
        )
    best = next((each for each in passing if each.case.level.short == found.opt_level), None)
    if best is not None:
        found = _with_evidence(export_build(session, found, best, out, part), best)
        found = _with_limits(session, found, best, modes, budget * _SYMBOLIC_SHARE, say)
    else:
        found = replace(found, warnings=last[0].variation.seen.warnings)
        found = replace(found, advice=advice_when_blocked(session, found, last[0].variation))
    # Each failure was stored as a blocker, before it was known whether another way works.
    for each in itertools.chain(*(modes if passing else modes[:-1])):
        if each.finished.result.outcome is not Outcome.PASS:
            listener.keep(_with_status(each.finished.result, blocks=False), each.finished.log)
    return Assessed(found, best)


def _add_fast_builds(
    session: Session, tried: list[Attempt], options: AssessOptions, listener: Listener
) -> list[str]:
    """Add `fast` without its defect, and the tuned build. Return the notes about them."""
    say = listener.say
    cases, notes = fast_without_its_defect(session, [each.variation for each in tried], say)
    tried += _run(session, cases, listener)
    passing = [each.variation for each in tried if each.variation.passed]
    if not (options.tuning_seconds and passing):
        return notes
    if tried[0].finished.result.emulated:
        return [*notes, f"it was not tuned: {_EMULATED}"]
    # The time for tuning is not taken from the time for input sets.
    later = replace(
        session, input_sets_deadline=time.monotonic() + options.tuning_seconds + options.budget
    )
    cases, more = tuned_case(later, passing, options.tuning_seconds, say)
    tried[:] = [each for each in tried if each.variation.case.id not in {c.id for c in cases}]
    tried += _run(later, cases, listener)
    return notes + more


def _missing_operators(session: Session, case: Case) -> list[str]:
    info = describe_model(session, case.model)
    if isinstance(info, Stop):
        return []
    lacking = (name for name in info.operators if session.lacks_converter(case.model, name))
    return [name for name in lacking if name not in info.functions]


def _with_evidence(found: Assessment, best: Variation) -> Assessment:
    evidence = Evidence(1, best.seen.unchecked)
    reasons = {each.reason for each in evidence.unchecked}
    return replace(
        found,
        verdict="unverified" if evidence.missing else "ready",
        unchecked=evidence.unchecked,
        warnings=(*(text for text in best.seen.warnings if text not in reasons), *found.warnings),
    )


def _with_limits(
    session: Session,
    found: Assessment,
    best: Variation,
    modes: Sequence[Sequence[Attempt]],
    budget: float,
    say: Say,
) -> Assessment:
    model = best.model
    limits = list[str]()
    variations = [mode[0].variation for mode in modes if mode[0].variation.seen.model]
    sizes = ", ".join(f"{name}={size}" for name, size in found.dims.items())
    if symbolic := [
        each for each in variations if each.model.is_symbolic and not model.is_symbolic
    ]:
        limits.append(f"it passes only with its sizes frozen at {sizes}, and takes no others")
        say("looking for what blocks the symbolic model")
        blocked = _blocked(session, found, symbolic[-1], budget, say)
        found = replace(found, symbolic_blockers=blocked.blockers, unexamined=blocked.unexamined)
    elif found.dims and not model.is_symbolic:
        limits.append(f"its sizes are frozen at {sizes}, and the build takes no others")
    elif found.dims:
        limits.append(f"its sizes are symbolic, but were checked only at {sizes}")
    return replace(found, limits=(*limits, *filter(None, [model.growth])))


def _prepare_modes(
    session: Session, cases: Sequence[Case], listener: Listener
) -> Iterator[list[Attempt]]:
    """The attempts for each mode, until a level passes.

    If the user chose a mode, only that is tried.
    """
    tried = _levels(session, cases, listener)
    yield tried
    model = tried[0].variation.seen.model
    if model is None or cases[0].prepare or any(each.variation.passed for each in tried):
        return
    for mode in other_prepare_modes(session, cases[0], model):
        yield (tried := _levels(session, [replace(case, prepare=mode) for case in cases], listener))
        if any(each.variation.passed for each in tried):
            return


def _run(session: Session, cases: Sequence[Case], listener: Listener) -> list[Attempt]:
    planned = [PlannedCase(ACCURACY, case, wants_hint=False) for case in cases]
    done = {}
    for finished in run_cases(session, planned):
        raise_unless_judged(finished.observation.failure)
        listener.keep(_with_status(finished.result, blocks=True), finished.log)
        listener.say(f"{finished.result.id}: {finished.result.outcome}")
        done[finished.result.id] = finished
    return [Attempt(Variation(case, done[case.id].observation), done[case.id]) for case in cases]


def _levels(session: Session, cases: Sequence[Case], listener: Listener) -> list[Attempt]:
    # An import error affects every level, so the other levels are skipped after one.
    tried = _run(session, cases[: session.config.at_once], listener)
    failure = tried[0].variation.seen.failure
    if failure and failure.stage in ("import", "reference"):
        return tried
    tried += _run(session, cases[session.config.at_once :], listener)
    for remedy in session.backend_of(cases[0]).remedies:
        if any(each.variation.passed for each in tried):
            break
        tried += _run(session, _with_remedy(session, cases, remedy), listener)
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


def _failed(session: Session, tried: Attempt) -> FailedMode:
    variation, result, lost = tried.variation, tried.finished.result, None
    if variation.seen.model and result.failure and result.failure.node:
        with session.log_for(variation.case) as log:
            graph = trace_graph(session, variation.model, variation.model.input_sets[0], log)
        lost = None if isinstance(graph, Stop) else lost_shape_in(session, variation, graph)
    # In a whole model, a size that TVM merely cannot relate to the others may be irrelevant.
    lost = lost if lost and lost.shapeless_at else None
    message = result.failure.first_line if result.failure else ""
    return FailedMode(result.prepare, result.outcome, result.headline, message, lost)


def _ready(
    session: Session, found: Assessment, tried: Sequence[Attempt], is_timed: bool, say: Say
) -> Assessment:
    programs: dict[str, Variation] = {}
    trials = []
    # A tuned build stands for its program, so its records are exported even without a gain.
    for each in tried:
        if each.variation.passed and each.variation.case.level.applies_database:
            assert each.finished.result.build is not None
            programs.setdefault(each.finished.result.build.program, each.variation)
    for each in tried:
        result, variation = each.finished.result, each.variation
        trial = LevelTrial(opt_level=result.opt_level, outcome=result.outcome)
        if result.build is None or not variation.passed:
            trials.append(replace(trial, message=result.summary))
            continue
        first = programs.setdefault(result.build.program, variation)
        same_as = None if first is variation else first.case.level.short
        trials.append(replace(trial, kernels=result.build.kernels, same_as=same_as))
    # If nothing is timed, a build with schedules is the best guess.
    guess = min(programs.values(), key=lambda each: (not _has_schedules(each), preference(each)))
    found = replace(found, levels=tuple(trials), opt_level=guess.case.level.short)
    if tried[0].finished.result.emulated:
        return replace(found, untimed=_EMULATED)
    if not is_timed:
        return replace(found, untimed="--no-timing was given")
    say("timing the levels that pass")
    with session.log_for(tried[0].variation.case) as log:
        raced = time_levels(session, found, list(programs.values()), log)
    if isinstance(raced, Stop):
        raise_unless_judged(raced.failure)
        return replace(found, untimed=raced.failure.first_line)
    return raced


def _has_schedules(variation: Variation) -> bool:
    return variation.case.level.computes_schedules or variation.case.level.applies_database


def _blocked(
    session: Session, found: Assessment, failing: Variation, budget: float, say: Say
) -> Assessment:
    search = BlockerSearch(session, time.monotonic() + budget, say)
    try:
        search.run(failing)
    except KeyboardInterrupt:
        search.unexamined = INTERRUPTED
    return replace(found, blockers=search.blockers, unexamined=search.unexamined)


def _without_a_reference(session: Session, found: Assessment, whole: Variation) -> Assessment:
    """Without a reference there are no tensor values, so no node can be cut out and tried."""
    lacking = _missing_operators(session, whole.case)
    blockers = [Blocker(n, n, Outcome.IMPORT_ERROR, f"TVM's importer has no {n}") for n in lacking]
    failure = whole.seen.failures[0]
    blockers.append(Blocker("", "", failure.outcome, failure.message))
    why = "without a reference, the nodes cannot be checked one by one"
    return replace(found, blockers=tuple(blockers), failed_ways=(), unexamined=why)


def _with_status(result: CaseResult, blocks: bool) -> CaseResult:
    """Expectations do not apply here, and a failure that has a workaround does not fail the run."""
    if result.outcome is Outcome.PASS:
        return replace(result, status=Status.OK, news=None)
    if blocks:
        return replace(result, status=Status.NEW, news=None)
    return replace(result, status=Status.KNOWN, news="assess found another way to build it")
