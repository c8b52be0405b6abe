"""What every format of the report says first: the verdict, and the evidence for it."""

from typing import Literal

from tvm_harness.core.hunt import new_defects
from tvm_harness.core.record import Record
from tvm_harness.core.run import Run
from tvm_harness.failures.gate_status import GateStatus, gate_status_of
from tvm_harness.report import assessment, benchmark, upgrade
from tvm_harness.report.change_summary import BROKE, DIFFERENTLY, FIXED, STILL, ChangeSummary
from tvm_harness.report.hunt import describe_hunts
from tvm_harness.report.verdict import TITLES, Gate
from tvm_harness.wire.words import plural

# Only `pass` is green.
Tone = Literal["pass", "neutral", "fail", "infrastructure"]


class Banner(Record, frozen=True):
    tone: Tone
    title: str
    headline: str
    # What the run covered, and what it left out.
    evidence: tuple[str, ...] = ()


def banner_of(run: Run, gate: Gate, summary: ChangeSummary) -> Banner:
    if found := _of_a_command(run, gate):
        return found if run.complete else Banner("fail", "Unfinished", found.headline)
    limits = _limits(run, gate, summary)
    evidence = [f"It covered {gate.coverage}."]
    if gate.left_out:
        suites = ", ".join(f"{count} in {suite}" for suite, count in gate.left_out.items())
        evidence.append(f"It left out {plural(sum(gate.left_out.values()), 'case')}: {suites}.")
    elif gate.left_out is None:
        evidence.append("The project's cases could not be listed; `gate --complete` says why.")
    elif "partial" in limits and summary.lacks:
        evidence.append(f"It left out {plural(summary.lacks, 'case')} of an earlier run.")
    elif "partial" in limits:
        evidence.append("Its options selected only some of the project's cases.")
    evidence += filter(None, [summary.not_run_again_words])
    tone: Tone = gate.verdict
    title = {"pass": "Pass", "fail": "Fail", "infrastructure": "Infrastructure trouble"}[tone]
    quiet = "nothing new"
    if tone == "pass" and limits:
        tone = "neutral"
        title = f"{', '.join(limits).capitalize()} run"
        quiet = f"nothing new in {gate.coverage}"
    headline = "; ".join(_counts(gate, summary)) or quiet
    return Banner(tone, title, headline[0].upper() + headline[1:], tuple(evidence))


def _limits(run: Run, gate: Gate, summary: ChangeSummary) -> list[str]:
    """Why passing the gate does not mean that all is well."""
    statuses = set(map(gate_status_of, run.cases))
    # Without the project, only the run itself and those before it show what a whole run is.
    is_selective = not gate.has_project and (summary.lacks or run.is_whole is False)
    is_partial = gate.left_out is None or gate.left_out or is_selective
    limits = {
        "partial": is_partial,
        "compile-only": run.compile_only,
        "accepting": statuses & {GateStatus.ACCEPTED, GateStatus.RECORDED},
    }
    return [name for name, applies in limits.items() if applies]


def _counts(gate: Gate, summary: ChangeSummary) -> list[str]:
    broke, other, still, fixed = map(summary.cases_in, (BROKE, DIFFERENTLY, STILL, FIXED))
    known = sum(not gate_status_of(case).is_bad for case in broke)
    remark = " (known)" if known == len(broke) else f" ({known} known)" if known else ""
    counts = {
        f"{len(broke)} broke{remark}": len(broke),
        f"{len(other)} failing differently": len(other),
        f"{len(still)} still failing": len(still),
        f"{len(fixed)} fixed": len(fixed),
    }
    told = {case.title for case in (*broke, *other, *still)}
    for kind, reasons in gate.reasons.items():
        count = sum(reason.id not in told for reason in reasons)
        counts[f"{TITLES[kind].lower()}: {count}"] = count
    return [*(text for text, count in counts.items() if count), *filter(None, [gate.did])]


def _of_a_command(run: Run, gate: Gate) -> Banner | None:
    if found := run.upgrade:
        tone: Tone = "pass" if found.verdict == "safe" else "fail"
        return Banner(tone, found.verdict.capitalize(), upgrade.headline_of(found))
    if run.assessments:
        verdicts = {each.verdict for each in run.assessments}
        worst = next(word for word in ("blocked", "unverified", "ready") if word in verdicts)
        headline = "; ".join(dict.fromkeys(map(assessment.headline_of, run.assessments)))
        return Banner("pass" if worst == "ready" else "fail", worst.capitalize(), headline)
    if said := run.conclusion:
        return Banner("neutral" if said.is_good else "fail", said.title, said.headline)
    if timed := run.benchmark:
        return Banner(
            "fail" if timed.not_timed else "neutral", "Benchmark", benchmark.verdict_of(timed)
        )
    if run.cases or not any(hunt.was_named for hunt in run.hunts):
        return None
    headline = "; ".join(each.headline for each in describe_hunts(run.hunts))
    if new_defects(hunt for hunt in run.hunts if hunt.is_gated or not hunt.was_kept):
        return Banner("fail", "New defects", headline)
    return (
        Banner("neutral", "Hunt", headline)
        if gate.verdict == "pass"
        else Banner("fail", "Fail", headline)
    )
