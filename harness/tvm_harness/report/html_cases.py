"""The data that the HTML page needs about each case and its log."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tvm_harness.core.case import place_of
from tvm_harness.core.result import CaseResult
from tvm_harness.core.units import format_bytes, format_seconds
from tvm_harness.failures.gate_status import GateStatus, gate_status_of
from tvm_harness.report import latency
from tvm_harness.report.grouping import cell_words
from tvm_harness.wire.words import plural

_LOG_CHARACTERS, _ALL_LOGS_CHARACTERS = 8000, 8_000_000
# Each colour has a symbol, so that no information depends on colour alone.
SIGNS = {"bad": "✗", "known": "!", "ok": "✓", "skip": "–"}


def tone_of(gate_status: GateStatus) -> str:
    if gate_status.is_bad or gate_status is GateStatus.FAILED:
        return "bad"
    if gate_status in (GateStatus.KNOWN, GateStatus.ACCEPTED):
        return "known"
    return "ok" if gate_status in (GateStatus.PASSED, GateStatus.RECORDED) else "skip"


def address_of(case: CaseResult) -> str:
    return f"{case.suite}/{case.id}"


def beside(text: str, gate_status: GateStatus) -> str:
    """The text without a first word that would repeat the tag of its status."""
    first, _, rest = text.partition(": ")
    is_repeated = first.replace("-", " ") in (gate_status, gate_status.removeprefix("only "))
    return rest if is_repeated or (first, gate_status) == ("pass", GateStatus.PASSED) else text


def describe_case(case: CaseResult) -> dict[str, Any]:
    """What the matrix and the charts need. Whatever is empty is left out."""
    measured = case.measurement
    what, mark = cell_words(case)
    remarks = [*case.warnings, *case.notes, *case.retries]
    described = {
        "id": case.id,
        "suite": case.suite,
        "standing": gate_status_of(case),
        "cell": f"{what} ({mark})" if mark else what,
        "headline": beside(case.headline, gate_status_of(case)),
        "text": "\n".join([*case.explanation, *remarks]),
        "timing": measured
        and {
            "model": case.model + (f" ({case.sizes})" if case.sizes else ""),
            "place": " ".join(place_of(case.device, case.target)),
            "level": case.level_label,
            "seconds": measured.seconds,
            "ratio": measured.ratio,
            "verdict": measured.verdict,
            "has_only_grown": bool(measured.growth) and not measured.is_slower,
            "numbers": {name: text for name, text in latency.cells(measured).items() if text},
            "threshold": measured.threshold,
            "peers": measured.peer_columns,
            "emulated": measured.fingerprint.emulated,
        },
    }
    return {name: value for name, value in described.items() if value}


def details_of(case: CaseResult) -> dict[str, Any]:
    """The details that are shown only when its cell is opened."""
    commands = {"Repeat": case.repeat, "Shrink": case.shrink}
    return {
        "advice": case.failure and case.failure.hint,
        "facts": _facts(case),
        "commands": {label: command for label, command in commands.items() if command},
        "pictures": case.failure.pictures if case.failure else (),
    }


def _facts(case: CaseResult) -> dict[str, str]:
    facts = {}
    measured = case.measurement
    build = case.build
    if case.is_of_emulated_gpu:
        facts["Device"] = "the emulated GPU: this is a real CUDA build, run on the CPU"
    elif measured is not None:
        facts["Device"] = str(measured.fingerprint)
    if build is not None:
        first = ", when first built" if build.cached else ""
        facts["Build"] = (
            f"{plural(build.kernels, 'kernel')}, {format_bytes(build.library_bytes)}; compiled in "
            f"{format_seconds(build.compile_seconds)} and {format_bytes(build.peak_memory)}{first}"
        )
        facts |= {"Offloaded": ", ".join(build.offloaded)} if build.offloaded else {}
    if changed := case.changed_by or (build.changed_by if build else ()):
        facts["Changed by"] = ", ".join(changed)
    if case.error is not None:
        facts["Error"] = f"{case.error:.2g} of the output's scale"
    if measured is not None:
        cells = latency.cells(measured).items()
        facts |= {
            name if name in measured.peer_columns else name[0].upper() + name[1:]: text
            for name, text in cells
            if text
        }
    return facts | ({"Log file": case.log} if case.log else {})


def logs_of(cases: Sequence[CaseResult], folders: Sequence[Path]) -> dict[int, str]:
    logs = {}
    left = _ALL_LOGS_CHARACTERS
    half = _LOG_CHARACTERS // 2
    for number, case in sorted(enumerate(cases), key=lambda pair: gate_status_of(pair[1]).urgency):
        paths = (folder / Path(case.log).name for folder in folders) if case.log else ()
        path = next((path for path in paths if path.is_file()), None)
        if path is not None and left > 0:
            text = path.read_text(encoding="utf-8", errors="replace")
            if (excess := len(text) - _LOG_CHARACTERS) > 0:
                gap = f"\n[{excess:,} characters are left out here; all are in {case.log}]\n"
                text = text[:half] + gap + text[-half:]
            logs[number] = text
            left -= len(text)
    return logs
