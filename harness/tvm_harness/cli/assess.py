"""Check whether TVM can run a model and how to build it, or list everything that blocks it."""

import argparse
import itertools
from pathlib import Path

from msgspec.structs import asdict, replace

from tvm_harness.cli.context import (
    add_one_model,
    one_model,
    recorded_session,
    refuse_to_time,
    refuse_unused_database,
    timed_say,
    with_defaults,
)
from tvm_harness.cli.report import check_report_file, is_report_file, rendered
from tvm_harness.cli.result import CommandResult
from tvm_harness.core.assessment import INTERRUPTED
from tvm_harness.core.case import NATIVE
from tvm_harness.core.errors import UsageError
from tvm_harness.core.model import ModelSpec
from tvm_harness.core.settings import DEFAULT_LEVELS
from tvm_harness.matrix.levels import FAST
from tvm_harness.matrix.options import ONE_BUILD, Defaults, add_options, positive
from tvm_harness.report.assessment import describe_assessment
from tvm_harness.report.evidence import evidence_of
from tvm_harness.report.terminal import describe_warnings, printable
from tvm_harness.report.verdict import Exit, exit_code_for
from tvm_harness.runner.planning import Plan, PlannedCase
from tvm_harness.runner.readiness import get_ready
from tvm_harness.runner.recording import header_of
from tvm_harness.steps.session import Session
from tvm_harness.store.files import file_name
from tvm_harness.suites.table import ACCURACY

_DEFAULTS = Defaults(targets=(NATIVE,), levels=(*DEFAULT_LEVELS, FAST))


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_one_model(parser)
    out = (
        "where to export (default results/assess/MODEL/), or a file for the report, such as a.html"
    )
    add("--out", type=Path, metavar="DIR", help=out)
    seconds = "the time for extra input sets, and again for blockers (default 1200)"
    add("--budget", type=positive, default=1200, metavar="SECONDS", help=seconds)
    add("--tune", type=positive, metavar="SECONDS", help="tune before choosing the build")
    add("--no-timing", action="store_true", help="choose the build without timing the levels")
    made_from = "also compare with the model that it was quantised, converted or retrained from"
    add("--original", type=Path, metavar="FILE", help=made_from)
    add_options(add, [*ONE_BUILD, "tvm_python", "peer_python"], _DEFAULTS)


def _has_stated_levels(session: Session, spec: ModelSpec) -> bool:
    config = session.config
    stated = (
        config.options.opt_level,
        spec.manifest.opt_levels,
        config.project.settings.opt_levels,
    )
    return any(stated)


def run(arguments: argparse.Namespace) -> CommandResult:
    from tvm_harness.assess.assessment import AssessOptions, assess
    from tvm_harness.assess.attempts import Listener
    from tvm_harness.assess.export import export_folder
    from tvm_harness.assess.manifest import write_manifest
    from tvm_harness.assess.original import open_original

    has_page = is_report_file(arguments.out)
    folder = None if has_page else arguments.out
    check_report_file(arguments.out if has_page else None)
    with recorded_session(arguments) as (session, recording):
        cases = one_model("assess", with_defaults(session, _DEFAULTS))
        say = timed_say()
        done = []
        if (spec := cases[0].model).test is not None:
            raise UsageError(f"{spec.name} is one of ONNX's tests; use: tvm-harness check")
        if arguments.tune:
            refuse_to_time(cases)
        else:
            refuse_unused_database(session, cases)
        out = export_folder(spec, session.config.results, folder)
        session = get_ready(session, Plan([PlannedCase(ACCURACY, case) for case in cases]))
        options = AssessOptions(
            budget=arguments.budget,
            tuning_seconds=arguments.tune,
            is_timed=not arguments.no_timing,
            tries_every_level=_has_stated_levels(session, spec),
            original=arguments.original and open_original(session, arguments.original, spec),
        )
        recording.begin(header_of(session, Plan([])))
        listener = Listener(say, recording.add)
        sets = [list(sized) for _, sized in itertools.groupby(cases, lambda case: case.sizes)]
        for sized in sets:
            part = Path(file_name(sized[0].sizes.label.replace(",", "-")) if sets[1:] else "")
            done.append(assess(session, sized, options, out, listener, part))
            if was_interrupted := done[-1].assessment.unexamined == INTERRUPTED:
                break
        found = [each.assessment for each in done]
        passed = [(each.assessment, each.best) for each in done if each.best]
        if len(passed) == len(sets):
            manifest = str(write_manifest(passed, out))
            found = [replace(each, manifest=manifest) for each in found]
        out.commit(removes_stale=bool(passed) or folder is None)
        recording.note(assessments=tuple(found))
        whole = recording.finish(session, complete=not was_interrupted)
    first = min(found, key=lambda each: ("blocked", "unverified", "ready").index(each.verdict))
    code = exit_code_for(evidence_of(whole), has_findings=first.verdict == "blocked")
    code = Exit.INTERRUPTED if was_interrupted else code
    parts = [str(describe_assessment(each)) for each in found]
    parts.append(describe_warnings((), whole.warnings))
    lines = ["\n\n\n".join(filter(None, parts)), recording.mention]
    if has_page:
        lines.append(rendered(arguments, session.config, [(recording.folder, whole)]).text)
    text = printable("\n".join(lines))
    return CommandResult(text, asdict(first) | {"sets": found, "run": whole.id}, code)
