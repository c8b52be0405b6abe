"""Packs cases for a device that RPC cannot reach, and checks the outputs that come back."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from tvm_harness.bundle.migrations import with_arithmetic_records
from tvm_harness.compare.rules import Criteria, Rule
from tvm_harness.core.bundle import Bundle, BundleAnswer, BundledCase, BundledOutput
from tvm_harness.core.case import Case
from tvm_harness.core.errors import UsageError
from tvm_harness.core.model import Manifest
from tvm_harness.core.record import key_of, to_json
from tvm_harness.core.reference import InputSet
from tvm_harness.core.result import CaseResult, Failure, Outcome
from tvm_harness.core.units import slug
from tvm_harness.runner.results import with_status
from tvm_harness.runner.run import Finished
from tvm_harness.standalone.inline_source import standalone
from tvm_harness.steps.backends.cuda import cuda_set_up
from tvm_harness.steps.compare import ModelSource, compare
from tvm_harness.steps.execute import Execution
from tvm_harness.steps.failures import Stop, failure_of
from tvm_harness.steps.observation import Observation
from tvm_harness.steps.session import Session
from tvm_harness.store import files
from tvm_harness.store.project import PACKAGE
from tvm_harness.wire import tensors
from tvm_harness.wire.runs import ModelRun
from tvm_harness.wire.worker_errors import Cause, Position, WorkerError
from tvm_harness.workers.compiler.toolchain import linker_for
from tvm_harness.workers.log import Log
from tvm_harness.workers.reference.criteria import groups_of
from tvm_harness.workers.worker import Limits, killed_by, timed_out

FORMAT = 3
_INDEX = "bundle.json"
# Format 1 did not include the model, so no allowance could be measured. It used this tolerance for
# each quantiser, for up to ten of them.
_FOR_EACH_QUANTISER, _QUANTISERS_COUNTED = 0.025, 10


def check_can_pack(session: Session, cases: Sequence[Case], folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{files.shown(folder)}: it already exists; give a new or empty folder")
    for case in cases:
        linker_for(case.device, session.target_of(case).triple)


def pack(
    session: Session, cases: Sequence[Case], built: Sequence[Finished], folder: Path
) -> Bundle:
    """`built` has the compile-only results of the cases.

    After an interruption, some are missing.
    """
    by_id = {each.result.id: each for each in built}
    bundle = Bundle(
        format=FORMAT,
        cases=tuple(
            _pack_case(session, case, by_id[case.id], folder, f"{number}-{slug(case.id)[:80]}")
            for number, case in enumerate(cases)
            if case.id in by_id
        ),
        not_packed=tuple(case.id for case in cases if case.id not in by_id),
        seed=session.config.seed,
        versions=session.versions,
        case_timeout=session.config.limits.seconds,
        input_sets_budget=session.config.project.settings.input_sets_budget,
    )
    runner = (PACKAGE / "bundle" / "device_runner.py").read_text(encoding="utf-8")
    files.write_file(folder / "run.py", standalone(runner, set_up=cuda_set_up()))
    files.write_file(folder / _INDEX, to_json(bundle))
    return bundle


def _pack_case(
    session: Session, case: Case, finished: Finished, folder: Path, name: str
) -> BundledCase:
    result, seen = finished.result, finished.observation
    result = replace(result, device="bundle" if result.device == "local" else result.device)
    if result.outcome is not Outcome.COMPILED or seen.model is None or seen.build is None:
        return BundledCase(result, name, finished.log)

    def copy(path: Path) -> str:
        target = folder / "files" / f"{files.file_digest(path)[:24]}{path.suffix}"
        if not target.exists():
            files.copy_file(path, target)
        return str(target.relative_to(folder))

    criteria, input_sets, source = seen.model.criteria, seen.model.input_sets, seen.model.original
    model = Path("models", key_of(source.digest), source.path.name)
    for part in (source.path.name, *source.info.external_files):
        if not (target := folder / model.parent / part).exists():
            files.copy_file(source.path.parent / part, target)
    rules = ((name, criteria.rules[name]) for name in criteria.names)
    return BundledCase(
        result,
        name,
        library=copy(seen.build.library),
        kind=result.target_kind,
        inputs=tuple(copy(each.inputs) for each in input_sets),
        references=tuple(copy(each.expected) for each in input_sets),
        input_set_names=tuple(each.name for each in input_sets),
        outputs=tuple(
            BundledOutput(n, r.tolerance, r.precision, r.also_within, r.is_random) for n, r in rules
        ),
        comparators=case.model.manifest.comparators,
        top_k_axes=criteria.top_k_axes,
        model=(str(model), files.file_digest(source.path)),
        is_added=tuple(each.is_added for each in input_sets),
        is_optional=tuple(each.is_optional for each in input_sets),
        input_names=criteria.inputs,
        has_loose_shapes=criteria.has_loose_shapes,
        arithmetic=criteria.arithmetic,
        cpu_features=session.target_of(case).cpu_features,
    )


def read_bundle(folder: Path) -> tuple[Bundle, dict[str, str]]:
    """The index, and the machine on which the cases ran."""
    bundle = files.read_json(folder / _INDEX, Bundle, FORMAT)
    if bundle.format < FORMAT:
        bundle = with_arithmetic_records(bundle, folder / _INDEX)
    if not (machine := folder / "answers/machine.json").exists():
        raise UsageError(
            f"{files.shown(folder)}: it has no outputs yet; run `python run.py` on the device"
        )
    return bundle, files.read_json(machine, dict[str, str], FORMAT)


def collect(
    session: Session, bundle: Bundle, folder: Path
) -> Iterator[tuple[CaseResult, str | None]]:
    """Each case's result, and its log."""
    for case in bundle.cases:
        result, log = case.result, case.log
        if case.library is not None:
            result = _judged(result, _observed(session, bundle, case, folder))
            if result.failure is not None:
                printed = folder / "answers" / case.folder / "log.txt"
                log = printed.read_text(errors="replace") if printed.exists() else ""
                log = f"{result.failure.message}\n\n{log}"
        yield with_status(session, replace(result, log=None, news=None)), log


def _judged(packed: CaseResult, observed: Observation) -> CaseResult:
    seen = replace(observed, notes=packed.notes, warnings=packed.warnings)
    seen = seen.with_remarks(observed.notes, observed.warnings)
    return replace(
        packed,
        outcome=seen.outcome,
        failure=seen.failure,
        further_failures=seen.failures[1:],
        error=seen.error,
        input_sets_left_out=seen.sets_left_out,
        unchecked=packed.unchecked + seen.unchecked,
        threads=seen.threads,
        notes=seen.notes,
        warnings=seen.warnings,
        repeat=None,
    )


def _observed(session: Session, bundle: Bundle, case: BundledCase, folder: Path) -> Observation:
    folder = folder.absolute()  # a worker may have another working directory
    answers = folder / "answers" / case.folder
    count = len(case.inputs)
    names = case.input_set_names or [f"set {n}" for n in range(count)]
    parts = zip(case.inputs, case.references, names, case.is_added or [False] * count, strict=True)
    sets = [
        InputSet(folder / inputs, folder / expected, name, is_added=is_added)
        for inputs, expected, name, is_added in parts
    ]
    try:
        answer = files.read_json(answers / "answer.json", BundleAnswer, FORMAT)
        if answer.library != case.library or answer.ending == "unfinished":
            raise UsageError("run.py did not finish this case")
        stop = None if answer.ending == "ran" else Stop(failure_of(_error_of(answer, bundle)))
        listed = answer.runs
        if listed is None:
            listed = tuple((n, f"{n}.tensors", ()) for n in range(0 if stop else count))
        threads = answer.threads or [0] * len(listed)
        runs = tuple(
            (index, ModelRun(tensors.read(answers / name), overwritten, used))
            for (index, name, overwritten), used in zip(listed, threads, strict=True)
        )
        source = _source_of(case, folder)
        with Log(case.result.id, session.progress) as log:
            compared = compare(session, _criteria_of(case, source), sets, runs, source, log)
        return Observation().executed(sets, Execution(runs, stop, answer.input_set), compared)
    except (UsageError, OSError, ValueError, IndexError) as problem:
        text = f"its outputs are missing or damaged: {problem}"
        return Observation().failed(Failure(Outcome.DEVICE_ERROR, "run", text))


def _error_of(answer: BundleAnswer, bundle: Bundle) -> WorkerError:
    at = Position(answer.stage)
    if answer.ending == "timeout":
        return timed_out(Limits(bundle.case_timeout, 0), at)
    if answer.ending == "crash":
        return killed_by(answer.text, at)
    if answer.stage == "connect" or "load dynamic shared library" in answer.text:
        hint = "check that the bundle's target matches the device and its runtime"
        return WorkerError("raised", answer.kind, answer.text, at, Cause.DEVICE, hint)
    return WorkerError("raised", answer.kind, answer.text, at)


def _criteria_of(case: BundledCase, source: ModelSource | None) -> Criteria:
    rules = {}
    for each in case.outputs:
        tolerance = each.tolerance
        if tolerance is None and each.quantisers and source is None:
            tolerance = _FOR_EACH_QUANTISER * min(each.quantisers, _QUANTISERS_COUNTED)
        rules[each.name] = Rule(tolerance, each.precision, each.also_within, each.is_random)
    return Criteria(
        tuple(rules),
        rules,
        groups_of(Manifest(comparators=case.comparators)),
        case.top_k_axes,
        inputs=case.input_names,
        has_loose_shapes=case.has_loose_shapes,
        arithmetic=case.arithmetic,
    )


def _source_of(case: BundledCase, folder: Path) -> ModelSource | None:
    """The bundled model, if it is present and unchanged."""
    name, digest = case.model or ("", "")
    path = folder.absolute() / name
    if not path.is_file() or files.file_digest(path) != digest:
        return None
    return path, f"{path.parent.name}+{digest}"
