"""Compares a result with its expected failures, and updates them."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from tvm_harness.core.expectation import CaseKey, Expectation, FurtherFailure, Setup
from tvm_harness.core.result import CaseResult, Outcome, Status
from tvm_harness.failures.changes import with_set, worsening
from tvm_harness.failures.origin import matches_expectation
from tvm_harness.failures.scopes import applicable, is_own, joined, on_every_target, outside


def status_of(result: CaseResult, known: Sequence[Expectation]) -> tuple[Status, str | None]:
    """The status of a result whose outcome can be expected, and the reason for that status."""
    expected = applicable(Setup.of(result), known)
    if result.is_unjudged:
        if expected and expected.outcome is result.outcome:
            return Status.SKIPPED, expected.note or "accepted without being checked"
        return Status.ERROR, "its outputs were not checked; --update-expectations accepts that"
    if result.outcome is Outcome.COMPILED:
        if expected and expected.outcome in (Outcome.IMPORT_ERROR, Outcome.COMPILE_ERROR):
            news = f"unexpected pass: it compiles; expected {expected.outcome}"
            return Status.UNEXPECTED_PASS, news
        return Status.SKIPPED, None
    if expected is None or expected.outcome is Outcome.PASS:
        if result.outcome is Outcome.PASS:
            return Status.OK, None
        elsewhere = [e.releases for e in known if _is_met(e, result) and not (e.device or e.arch)]
        if elsewhere and expected is None:
            return Status.NEW, f"new failure on this TVM; it is known on {', '.join(elsewhere)}"
        return Status.NEW, "new failure"
    was = f"{expected.outcome} ({expected.signature})" if expected.signature else expected.outcome
    if expected.emulated and not result.is_of_emulated_gpu:
        was = f"{was}, as on the emulated GPU; --update-expectations lets this GPU overrule that"
    if result.failure is None:
        sets = {output.name.partition(" @ ")[2] for output in expected.outputs}
        sets |= {expected.input_set, *(each.input_set for each in expected.then)} - {""}
        if sets and sets <= set(result.input_sets_left_out):
            return Status.SKIPPED, "its known failure needs an input set that was not run"
        return Status.UNEXPECTED_PASS, f"unexpected pass: expected {was}"
    if not _is_met(expected, result):
        return Status.DIFFERENT, f"different failure: expected {was}"
    worse = worsening(expected.error, expected.outputs, result.failures)
    if worse := _unexpected_stop(expected, result) or worse:
        return Status.DIFFERENT, f"different failure: {worse}"
    return Status.KNOWN, expected.note or None


def borrowed(result: CaseResult, known: Sequence[Expectation]) -> list[Expectation]:
    """The entry of another target that explains this failure. `known` has those of all targets.

    It applies only if it is met, so no target can make another one's entry stale.
    """
    if applicable(setup := Setup.of(result), known):
        return []
    key, general = CaseKey.of(result, result.target_kind), [e for e in known if not e.device]
    met = (e for e in on_every_target(setup, general) if _is_met(e, result))
    return [replace(e, key=key, emulated=False) for e in met][:1]


def accept(result: CaseResult, known: Sequence[Expectation]) -> list[Expectation]:
    """Update one case's expectations so that they accept this result, and change nothing else."""
    if not status_of(result, known)[0].fails:
        return list(known)
    setup = Setup.of(result)
    release, old = setup.release, applicable(setup, known)
    # A result from a named device or from a target with options is recorded only for that device or
    # target, so that it does not overwrite what others show.
    key, device = CaseKey.of(result, result.target), setup.named_device
    kept = [e for e in known if e is not old]
    if old is not None:
        kept += outside(old, release) if is_own(old, setup) else [old]
    if not status_of(result, kept)[0].fails:
        return kept
    failure = result.failure
    outputs = tuple(replace(each, error=_magnitude(each.error)) for each in result.wrong_outputs)
    new = Expectation(
        key,
        release,
        release,
        result.outcome if result.outcome.is_defect or result.is_unjudged else Outcome.PASS,
        failure.signature if failure else "",
        _magnitude(failure.error) if failure and not outputs else None,
        device,
        outputs=outputs,
        emulated=result.is_of_emulated_gpu,
        arch=old.arch if old else "",
        input_set=failure.input_set if failure and not failure.outputs else "",
        then=tuple(
            dict.fromkeys(
                FurtherFailure(each.outcome, each.signature, each.input_set)
                for each in result.further_failures
                if not each.outputs
            )
        ),
    )
    twin = next((e for e in known if _is_met(e, result) and e.device == device), None)
    if annotated := twin or old:
        new = replace(new, note=annotated.note, comments=annotated.comments)
    return joined(new, kept)


def general_first(results: Iterable[CaseResult]) -> list[CaseResult]:
    """The order in which to accept results, since each may change what applies to later ones."""
    return sorted(
        results, key=lambda r: (bool(Setup.of(r).named_device), r.target != r.target_kind)
    )


def _is_met(expectation: Expectation, result: CaseResult) -> bool:
    expected = (expectation.outcome, expectation.signature)
    return result.failure is not None and matches_expectation(result.failure, *expected)


def _unexpected_stop(expected: Expectation, result: CaseResult) -> str | None:
    """An error or a crash that the expectation does not list for that input set."""
    listed = [
        FurtherFailure(expected.outcome, expected.signature, expected.input_set),
        *expected.then,
    ]
    for failure in result.failures:
        sets = {e.input_set for e in listed if matches_expectation(failure, e.outcome, e.signature)}
        # A case that stops on its first input set shows nothing about the others.
        if not failure.outputs and not sets.intersection(("", failure.input_set)):
            where = with_set(failure.input_set) or ", already with its first input set"
            return f"it now stops with {failure.outcome}{where}"
    return None


def _magnitude(error: float | None) -> float | None:
    return float(f"{error:.1g}") if error else None
