"""What triage found, as data and in words."""

from pathlib import Path
from shlex import quote

from tvm_harness.core.case import Level, level_label
from tvm_harness.core.graph import LostShape
from tvm_harness.core.own_files import OwnFiles
from tvm_harness.core.record import Record
from tvm_harness.core.result import Failure, Outcome
from tvm_harness.report.culprits import culprit_of
from tvm_harness.report.terminal import describe_warnings
from tvm_harness.store.files import shown
from tvm_harness.store.toml_text import as_toml
from tvm_harness.triage.first_wrong import FirstWrong
from tvm_harness.wire.build_spec import PassCall
from tvm_harness.wire.words import plural


class Findings(Record, frozen=True, kw_only=True):
    model: str
    outcome: Outcome
    levels: dict[str, Outcome]
    target: str | None = None
    sizes: str = ""
    prepare: str | None = None
    failing_level: str | None = None
    passing_level: str | None = None
    failure: Failure | None = None
    fault: str | None = None
    reason: str | None = None
    guilty_pass: str | None = None
    workaround: Level | None = None
    first_wrong: FirstWrong | None = None
    lost_shape: LostShape | None = None
    nodes: int | None = None
    reduced_nodes: tuple[str, ...] = ()
    # For a graph from a hunt: its number and seed.
    drawn_by: str | None = None
    ran_out_of_time: bool = False
    # Why the model could not be reduced at all.
    not_reduced: str | None = None
    was_interrupted: bool = False
    versions: dict[str, str] = {}
    compile_only: bool = False
    # Whether it ran on the emulated GPU.
    emulated: bool = False
    folder: str | None = None
    reduced_model: str | None = None
    reproducer: str | None = None
    report: str | None = None
    # Each is a `FILE:LINE` in TVM: the best place to start, and the guilty operator's own code.
    source: str | None = None
    converter: str | None = None
    legalisation: str | None = None
    # A test for TVM's own suite, or why there is none.
    upstream_test: str | None = None
    no_upstream_test: str | None = None
    # Whether `tvm.compile` meets the defect with no optional pass. None if that is unknown.
    is_plain: bool | None = None
    added: str | None = None
    own_files: OwnFiles = OwnFiles()
    warnings: tuple[str, ...] = ()

    @property
    def culprit(self) -> str:
        return culprit_of(self.guilty_pass, str(self.fault))

    @property
    def other_sources(self) -> dict[str, str]:
        raised = self.failure and self.failure.source
        places = {
            "raised at": raised,
            "converter": self.converter,
            "legalisation": self.legalisation,
        }
        return {label: place for label, place in places.items() if place and place != self.source}


def describe(found: Findings) -> str:
    return "\n\n".join(filter(None, [_describe(found), describe_warnings((), found.warnings)]))


def _describe(found: Findings) -> str:
    verb = (
        "compiles" if Outcome.COMPILED in found.levels.values() or found.compile_only else "passes"
    )
    if found.failure is None:
        levels = ", ".join(map(level_label, found.levels))
        return f"{found.model} {verb} at {levels}: there is nothing to triage."
    passes = f" ({verb} at {level_label(found.passing_level)})" if found.passing_level else ""
    if found.emulated:
        passes += ", on the emulated GPU"
    passes += f", with --prepare={found.prepare}" if found.prepare else ""
    passes += f", at {found.sizes}" if found.sizes else ""
    first = found.first_wrong
    rows = {
        "at fault": f"{found.culprit}: {found.reason}",
        "source": found.source,
        **found.other_sources,
        "shape lost": found.lost_shape,
        "first wrong": first and f"{first.tensor!r}, from {first.node} ({first.how})",
        **describe_reduction(found),
    }
    lines = [f"{found.model}: {found.outcome} at {level_label(str(found.failing_level))}{passes}"]
    lines += [f"  {line}" for line in found.failure.message.splitlines()]
    lines += [f"  {label:<12} {text}" for label, text in rows.items() if text]
    return "\n".join([*lines, *describe_workaround(found, verb)])


def describe_reduction(found: Findings) -> dict[str, str]:
    """The reduced model and its files, by their labels."""
    cut_short = ""
    if found.was_interrupted:
        cut_short = "; it was interrupted, so it may shrink further"
    elif found.ran_out_of_time:
        cut_short = "; the budget ran out, so it may shrink further"
    nodes = ", ".join(found.reduced_nodes[:8]) + (", ..." if len(found.reduced_nodes) > 8 else "")
    before = plural(found.nodes or 0, "node")
    reduced = f"{before} to {len(found.reduced_nodes)}: {nodes}{cut_short}"
    rows = {
        **({"not reduced": found.not_reduced} if found.not_reduced else {"reduced": reduced}),
        "model": found.reduced_model and shown(Path(found.reduced_model)),
        "reproducer": found.reproducer and shown(Path(found.reproducer)),
        "run it": found.emulated and f"tvm-harness emulate python {quote(str(found.reproducer))}",
        "test": found.upstream_test and shown(Path(found.upstream_test)),
        "no test": found.no_upstream_test,
        "bug report": found.report and shown(Path(found.report)),
        **found.own_files.rows,
        "added": found.added,
    }
    return {label: str(text) for label, text in rows.items() if text}


def describe_workaround(found: Findings, verb: str) -> list[str]:
    if (level := found.workaround) is None:
        return []
    if found.guilty_pass:
        left_out = " and ".join(level.without[level.without.index(found.guilty_pass) :])
    else:
        left_out = level.options_off[-1]
    lines = ["", f"The whole model {verb} without {left_out}: use --opt-level={level.name}"]
    if found.guilty_pass and not level.has_functions:
        pipelines = {"safe": [_as_setting(step) for step in level.passes]}
        lines += ["or name this pipeline in pyproject.toml:", ""]
        lines.append(as_toml({"tool": {"tvm-harness": {"pipelines": pipelines}}}).rstrip())
    return lines


def _as_setting(step: PassCall) -> object:
    extras = {"args": step.args, "kwargs": step.kwargs, "only-with": step.only_with}
    given = {key: value for key, value in extras.items() if value}
    return {"name": step.name, **given} if given else step.name
