"""How much of a project a run covered."""

from collections.abc import Sequence

from tvm_harness.core.evidence import Part
from tvm_harness.core.hunt import new_defects
from tvm_harness.core.result import Outcome
from tvm_harness.core.run import ProjectCase, Run
from tvm_harness.wire.words import plural


def not_covered(run: Run, cases: Sequence[ProjectCase]) -> list[ProjectCase]:
    """The default cases that the run lacks.

    A suite that ran only on other devices or targets counts. An untimed latency case does not.
    """
    done = [r for r in run.cases if all(each.kind is not Part.TIMING for each in r.unchecked)]
    ran = {(result.suite, result.id, result.model_key) for result in done}
    usual = {(case.suite, case.place) for case in cases}
    at_home = {r.suite for r in run.cases if (r.suite, (r.device, r.target)) in usual}
    elsewhere = {(r.suite, r.model_key, str(r.opt_level)) for r in done if r.suite not in at_home}
    own = set(run.own_tests)
    return [
        case
        for case in cases
        if (case.suite, case.id, case.model_key) not in ran
        and (case.suite, case.model_key, case.level) not in elsewhere
        and case.test not in own
    ]


def had_every_case(run: Run) -> bool:
    """If so, its coverage does not depend on what the project has today."""
    return bool(run.is_whole and not (run.not_run or run.missing_shards))


def cases_of(run: Run) -> list[ProjectCase]:
    """The project's cases as they were, for a run that had them all."""
    place = ("", "")
    own = [ProjectCase(test, "", test, "", "", place) for test in run.own_tests]
    return own + [
        ProjectCase(r.test or r.id, r.suite, r.id, r.model_key, str(r.opt_level), place)
        for r in run.cases
    ]


def describe_coverage(run: Run, cases: Sequence[ProjectCase] = ()) -> str:
    count = len(run.cases) + len(run.own_tests)
    text = plural(count, "case")
    if cases:
        covered = len(cases) - len(not_covered(run, cases))
        text = f"{covered} of {plural(len(cases), 'case')}"
        if count > covered:
            text += f" and {count - covered} more"
    if emulated := (
        sum(result.is_of_emulated_gpu for result in run.cases) if not run.compile_only else 0
    ):
        text += f", {'all' if emulated == count else emulated} on the emulated GPU"
    return text + (", compile-only" if run.compile_only else "")


def what_it_did(run: Run) -> str:
    """What the run did besides checking, such as recording baselines. It may be empty."""
    recorded = sum(bool(c.measurement and c.measurement.verdict == "recorded") for c in run.cases)
    accepted = sum(bool(case.accepted) for case in run.cases)
    compiled = sum(case.outcome is Outcome.COMPILED for case in run.cases)
    found = len(new_defects(hunt for hunt in run.hunts if not hunt.is_gated))
    parts = {
        f"recorded {plural(recorded, 'baseline')}": recorded,
        f"accepted {plural(accepted, 'outcome')}": accepted,
        f"only compiled {plural(compiled, 'case')}": compiled,
        f"found {plural(found, 'new defect')} in generated graphs": found,
    }
    return "; ".join(text for text, count in parts.items() if count)
