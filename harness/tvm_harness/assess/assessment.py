"""Finds a build of a model that passes and exports it, or else lists what blocks the model."""

import itertools
import time
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from tvm_harness.assess.accuracy import with_errors
from tvm_harness.assess.attempts import Attempt, Listener, Say, attempt, prepare_modes, with_status
from tvm_harness.assess.blockers import BlockerSearch
from tvm_harness.assess.checked_runs import run_again
from tvm_harness.assess.export import export_build
from tvm_harness.assess.fast_builds import fast_without_its_defect, tuned_case
from tvm_harness.assess.head_start import head_start
from tvm_harness.assess.level_timing import preference, time_levels
from tvm_harness.assess.limits import limits_of
from tvm_harness.assess.next_steps import advice_when_blocked, advice_when_frozen
from tvm_harness.assess.original import Original
from tvm_harness.core.assessment import INTERRUPTED, Assessment, Blocker, FailedMode, LevelTrial
from tvm_harness.core.case import Case
from tvm_harness.core.evidence import Evidence
from tvm_harness.core.record import Record
from tvm_harness.core.result import Outcome
from tvm_harness.inputs.sizes import free_symbols
from tvm_harness.steps.failures import Stop
from tvm_harness.steps.model_files import describe_model
from tvm_harness.steps.prepare import trace_graph
from tvm_harness.steps.session import Session
from tvm_harness.steps.variations import Variation, raise_unless_judged
from tvm_harness.store.output_folders import OutputFolder
from tvm_harness.triage.lost_shapes import lost_shape_in
from tvm_harness.wire.words import plural

# If the sizes had to be fixed, this fraction of the budget goes to what blocks the symbolic model.
_SYMBOLIC_SHARE = 0.05
_EMULATED = "times on an emulator do not predict those of the real device"


class Assessed(Record, frozen=True):
    assessment: Assessment
    # The build that is exported.
    best: Variation | None


class AssessOptions(Record, frozen=True):
    # The seconds for extra input sets, and again for blockers.
    budget: float
    tuning_seconds: float | None = None
    is_timed: bool = True
    # Otherwise the last level is tried first, and the others only if it fails.
    tries_every_level: bool = True
    original: Original | None = None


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
    case, say = cases[0], listener.say
    session = replace(session, input_sets_deadline=time.monotonic() + options.budget)
    if missing := _missing_operators(session, case):
        say(f"TVM's importer has no {', '.join(missing)}")
    with head_start(session, cases[-1]):
        modes = list(prepare_modes(session, cases, options.tries_every_level, listener))
    last = modes[-1]
    notes = _add_fast_builds(session, case, last, options, listener)
    passing = [each for each in last if each.variation.passed]
    found = Assessment(
        verdict="ready" if passing else "blocked",
        name=case.model.name,
        target=case.target.text,
        device=case.device.name,
        notes=tuple(notes),
        prepare=last[0].variation.case.prepare,
        failed_ways=tuple(_failed(session, mode[0]) for mode in modes[: -1 if passing else None]),
    )
    whole, best = (passing or last)[0].variation, None
    if (model := whole.seen.model) is not None:
        dims = {name: model.dims[name] for name in free_symbols(model.original.info.inputs)}
        found = replace(found, dims=dims, was_guessed=bool(model.guessed))
    if passing:
        found = _ready(session, found, last, options.is_timed, say)
        best = next(each for each in passing if each.variation.case.level.short == found.opt_level)
        symbolic = _failed_as_symbolic(best.variation, modes)
        passed = (best.variation, *best.other_sizes)
        found = replace(found, limits=limits_of(session, found, passed, symbolic is not None))
        say(f"exporting {best.variation.case.id}, and checking it through its loaders")
        found = _exported(session, found, passed, options.original, out, part)
        if symbolic is not None:
            found = _with_symbolic_blockers(session, found, symbolic, options.budget, say)
    else:
        if model is None:
            found = _without_a_reference(session, found, whole)
        else:
            found = _blocked(session, found, whole, options.budget, say)
        advice = advice_when_blocked(session, found, whole)
        found = replace(found, warnings=whole.seen.warnings, advice=advice)
    # Each failure was stored as a blocker, before it was known whether another way works.
    for each in itertools.chain(*(modes if passing else modes[:-1])):
        if each.finished.result.outcome is not Outcome.PASS:
            listener.keep(with_status(each.finished.result, blocks=False), each.finished.log)
    return Assessed(found, best.variation if best else None)


def _exported(
    session: Session,
    found: Assessment,
    passed: Sequence[Variation],
    original: Original | None,
    out: OutputFolder,
    part: Path,
) -> Assessment:
    checked = run_again(session, passed[0])
    found = with_errors(session, found, passed[0], checked, original)
    return _with_evidence(export_build(session, found, passed, checked, out, part), passed[0])


def _add_fast_builds(
    session: Session, asked: Case, tried: list[Attempt], options: AssessOptions, listener: Listener
) -> list[str]:
    """Add `fast` without its defect, and the tuned build. Return the notes about them."""
    say = listener.say
    cases, notes = fast_without_its_defect(session, [each.variation for each in tried], say)
    # The defect may have shown only at other sizes.
    cases = [replace(case, model=asked.model, sizes=asked.sizes) for case in cases]
    tried += attempt(session, cases, listener)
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
    tried += attempt(later, cases, listener)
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


def _failed_as_symbolic(best: Variation, modes: Sequence[Sequence[Attempt]]) -> Variation | None:
    """The last attempt with symbolic sizes, if the model passes only with frozen ones."""
    variations = [mode[0].variation for mode in modes if mode[0].variation.seen.model]
    symbolic = [each for each in variations if each.model.is_symbolic]
    return symbolic[-1] if symbolic and not best.model.is_symbolic else None


def _with_symbolic_blockers(
    session: Session, found: Assessment, symbolic: Variation, budget: float, say: Say
) -> Assessment:
    seconds = budget * _SYMBOLIC_SHARE
    say(f"it passes with frozen sizes; looking for what blocks others, for up to {seconds:.0f} s")
    blocked = _blocked(session, found, symbolic, seconds, say)
    return replace(
        found,
        symbolic_blockers=blocked.blockers,
        unexamined=blocked.unexamined,
        advice=(*advice_when_frozen(symbolic), *found.advice),
    )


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
    budget = session.config.project.settings.latency.budget
    say(f"timing {plural(len(programs), 'build')} beside onnxruntime, for up to {budget:g} s each")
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
