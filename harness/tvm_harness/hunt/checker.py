"""Judges one small graph at several levels, sharing all the work that those can share."""

import contextlib
import dataclasses
import itertools
import math
import time
from collections.abc import Collection, Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from tvm_harness.compare.inferred import compare_inferred
from tvm_harness.compare.outputs import Fault, Judgement, Measure
from tvm_harness.compare.repeats import judge_runs
from tvm_harness.compare.rules import TOLERANCES, Criteria
from tvm_harness.compare.spread import Noise, noise_from_values
from tvm_harness.core.case import Case, Level
from tvm_harness.core.errors import InfrastructureError, UsageError
from tvm_harness.core.model import Manifest, ModelSpec, Source
from tvm_harness.core.record import Record
from tvm_harness.core.reference import InputSet
from tvm_harness.core.result import Failure, Outcome
from tvm_harness.devices.lease import Lease
from tvm_harness.failures.origin import mismatch_of
from tvm_harness.hunt.jobs import GeneratedGraph
from tvm_harness.matrix.matrix import Place
from tvm_harness.steps.build import pipeline_of
from tvm_harness.steps.execute import request_for
from tvm_harness.steps.failures import Stop, step
from tvm_harness.steps.model_files import ModelFile
from tvm_harness.steps.prepare import PreparedModel, for_build
from tvm_harness.steps.session import Session
from tvm_harness.steps.tooling import Tooling
from tvm_harness.wire import jobs, tensors
from tvm_harness.wire.build_spec import BoundModel, BuildSpec
from tvm_harness.wire.runs import ModelRun, run_order
from tvm_harness.wire.tensors import Value
from tvm_harness.workers.log import Log
from tvm_harness.workers.reference.criteria import criteria_for
from tvm_harness.workers.reference.jobs import MeasureNoise
from tvm_harness.workers.worker import LazyWorker, Worker, WorkerFailed

_BEFORE_CODE = ("import", "passes", "lowering")
# A hang would hold up the hunt. These are for any import, and for the passes on a variation.
# What is reported is confirmed with the full limit.
_SECONDS_TO_IMPORT, _SECONDS_BEFORE_CODE = 3, 10
_ERROR_FOR_OUTCOME = {Outcome.BAD_INPUT: UsageError, Outcome.DEVICE_ERROR: InfrastructureError}


class LevelResult(Record, frozen=True):
    """What became of a graph at one level."""

    level: Level
    failure: Failure | None = None
    # Whether only the shape suite's checks show the failure.
    is_type_failure: bool = False
    # Whether LLVM optimised the code as the target asks.
    is_optimised: bool = False
    changed_by: tuple[str, ...] = ()
    was_run: bool = False
    # Whether its values differ, but by too little to tell a defect from rounding.
    is_within_tolerance: bool = False


class OutOfTime(Exception):
    """The hunt's time is over, and its grace too."""


class GraphChecker:
    """It serves one thread. Its files are in `folder`."""

    def __init__(
        self, session: Session, place: Place, tooling: Tooling, reference: LazyWorker, folder: Path
    ) -> None:
        self.session, self.reference = session, reference
        self._place, self._tooling, self._folder = place, tooling, folder
        self._numbers = itertools.count()
        self.deadline = math.inf

    def check_deadline(self) -> None:
        if time.monotonic() > self.deadline:
            raise OutOfTime

    def new_path(self, suffix: str = ".onnx") -> Path:
        return self._folder / f"graph{next(self._numbers)}{suffix}"

    def case_of(self, generated: GeneratedGraph, level: Level) -> Case:
        path, (device, target) = Path(generated.file), self._place
        spec = ModelSpec(path.stem, path, path.stem, Manifest(source=Source(file=path.name)))
        return Case(spec, target, level, device=device)

    def model_of(self, generated: GeneratedGraph, level: Level) -> PreparedModel:
        path, files = (
            Path(generated.file),
            map(generated.beside, (".fed.tensors", ".expected.tensors")),
        )
        model = PreparedModel(
            ModelFile(path, path.stem, generated.info),
            BoundModel(path, {each.name: each.dims or () for each in generated.info.inputs}),
            (InputSet(next(files), next(files), dims=generated.dims),),
            criteria_for(Manifest(), generated.info, {}, (), None),
        )
        return for_build(self.session, self.case_of(generated, level), model)

    def checker(
        self,
        generated: GeneratedGraph,
        levels: Sequence[Level],
        optimised: Collection[str] = (),
        stop_after: LevelResult | None = None,
    ) -> list[LevelResult]:
        """LLVM's optimiser, which takes most of a build's time, runs for the `optimised` levels.

        With `stop_after`, nothing is done that comes after the place of that failure. A level is
        left out if it has all the passes of one that could not be built.
        """
        with Log() as log, LazyWorker(lambda: self._builder(log, stop_after)) as worker:
            graph = _GraphCheck(self, generated, self._tooling, log, worker)
            for level in levels:
                graph.build(level, level.name in optimised, stop_after)
            if stop_after is None or stop_after.is_type_failure:
                graph.check_types()
            graph.run()
        for failure in (seen.failure for seen in graph.seen.values() if seen.failure):
            if failure.outcome in _ERROR_FOR_OUTCOME:
                raise _ERROR_FOR_OUTCOME[failure.outcome](failure.message)
        return list(graph.seen.values())

    def noise(self, generated: GeneratedGraph, criteria: Criteria, runs: int) -> Noise | str:
        seconds, output = self.session.config.project.settings.allowance_seconds, self.new_path("")
        inputs = generated.beside(".fed.tensors")
        try:
            job = MeasureNoise(Path(generated.file), inputs, criteria, runs, seconds, output)
            return self.reference.call(job) or noise_from_values(tensors.read(output))
        except WorkerFailed as failed:
            return f"{failed.worker_error.kind}: {failed.worker_error.text}"

    def _builder(self, log: Log, stop_after: LevelResult | None) -> Worker:
        limits = self.session.config.limits
        if stop_after and stop_after.failure and stop_after.failure.stage in _BEFORE_CODE:
            limits = replace(limits, seconds=min(limits.seconds, _SECONDS_BEFORE_CODE))
        worker = self.session.tvm.worker(log, limits)
        worker.call(jobs.ShareFolding())
        return worker


class _GraphCheck:
    """One graph on its way through the levels."""

    def __init__(
        self,
        checker: GraphChecker,
        generated: GeneratedGraph,
        tooling: Tooling,
        log: Log,
        worker: LazyWorker,
    ) -> None:
        self.seen: dict[str, LevelResult] = {}
        self._checker, self._session, self._generated = checker, checker.session, generated
        self._tooling, self._log, self._worker = tooling, log, worker
        # By program, and by level.
        self._exported: dict[object, Path] = {}
        self._libraries: dict[str, Path] = {}
        self._type_faults: dict[str, Failure] = {}
        self._measures: dict[str | None, Measure] = {}

    def build(self, level: Level, is_optimised: bool, stop_after: LevelResult | None) -> None:
        if any(seen.failure and _is_within(seen.level, level) for seen in self.seen.values()):
            return
        self.seen[level.name] = LevelResult(level, is_optimised=is_optimised)
        failure = stop_after.failure if stop_after else None
        if isinstance(stop := self._build(level, is_optimised, failure), Stop):
            changed_by = self.seen[level.name].changed_by or stop.changed_by
            self._note(level.name, failure=stop.failure, changed_by=changed_by)
        if level.has_functions:  # nothing shows what else they change in their worker
            self._worker.close()

    def check_types(self) -> None:
        """A level whose passes begin another's is checked with that one."""
        built = [seen.level for seen in self.seen.values() if seen.failure is None]
        if built and isinstance(fault := self._inferred_fault(built[0]), Failure):
            self._type_faults[built[0].name] = fault
        for level in built:
            count = len(level.passes)
            if not any(o.passes[:count] == level.passes and o.passes[count:] for o in built):
                if isinstance(stop := self._check_passes(level), Stop):
                    self._type_faults.setdefault(level.name, stop.failure)
                if level.has_functions:
                    self._worker.close()

    def run(self) -> None:
        """Wrong outputs go before wrong types, since they are what a user would meet."""
        waiting = list(dict.fromkeys(self._libraries.values()))
        runs: dict[Path, list[ModelRun] | Stop] = {}
        while waiting := [library for library in waiting if library not in runs]:
            if isinstance(stop := self._run(waiting, runs), Stop):
                runs[next(library for library in waiting if library not in runs)] = stop
        for name, library in self._libraries.items():
            if isinstance(done := runs[library], Stop):
                self._note(name, failure=done.failure)
            else:
                self._compare(self.seen[name].level, done)
        if not any(seen.failure for seen in self.seen.values()):
            for name, fault in self._type_faults.items():
                self._note(name, failure=fault, is_type_failure=True)

    @step
    def _build(self, level: Level, is_optimised: bool, stop_after: Failure | None) -> None:
        target, model = self._tooling.target, self._checker.model_of(self._generated, level)
        if target["kind"] == "llvm" and not is_optimised:
            target = {"opt-level": 0} | target
        self._worker.call_within(jobs.Import(model.bound), _SECONDS_TO_IMPORT)
        if stop_after and stop_after.stage == "import":
            return
        build_spec = BuildSpec(model.bound, target, pipeline_of(self._session, level))
        lowered = self._worker.call(jobs.Lower(build_spec))
        self._note(level.name, changed_by=lowered.changed_by)
        if stop_after and stop_after.stage in _BEFORE_CODE:
            return
        linking, has_fast_math = self._tooling.linking, model.criteria.has_fast_math
        if linking.nvcc:
            nvcc = dataclasses.replace(linking.nvcc, has_fast_math=has_fast_math)
            linking = dataclasses.replace(linking, nvcc=nvcc)
        own = level.has_functions and level.name
        if (program := (lowered.program, repr(target), has_fast_math, own)) not in self._exported:
            self._worker.call(jobs.Export(library := self._checker.new_path(".so"), linking, 0))
            self._exported[program] = library
        is_only_built = stop_after.is_in_build if stop_after else False
        if not (is_only_built or self._session.config.options.compile_only):
            self._libraries[level.name] = self._exported[program]

    @step
    def _inferred_fault(self, level: Level) -> Failure | None:
        self._worker.call(jobs.Import(self._checker.model_of(self._generated, level).bound))
        inferred = self._worker.call(jobs.ListTypes(self._generated.dims))
        return compare_inferred(self._generated.graph, inferred)[0]

    @step
    def _check_passes(self, level: Level) -> None:
        bound, graph = self._checker.model_of(self._generated, level).bound, self._generated.graph
        build_spec = BuildSpec(bound, self._tooling.target, pipeline_of(self._session, level))
        self._worker.call(
            jobs.CheckPasses(build_spec, self._generated.dims, graph.has_empty_tensors)
        )

    @step
    def _run(self, libraries: Sequence[Path], runs: dict[Path, list[ModelRun] | Stop]) -> None:
        inputs, count = self._generated.beside(".fed.tensors"), len(self._generated.info.outputs)

        def work(lease: Lease) -> None:
            for library in (library for library in libraries if library not in runs):
                lease.load(library.stem, library)
                runs[library] = [lease.execute(library.stem, inputs, count) for _ in run_order(1)]

        case = self._checker.case_of(self._generated, next(iter(self.seen.values())).level)
        if not case.device.is_local or case.device.is_emulated_gpu:
            self._worker.close()
        spare = self._worker.detach()
        with spare or contextlib.nullcontext():
            request = replace(request_for(self._session, case, self._log), spare=spare)
            self._session.devices.device(case.device).use(request, work)

    def _compare(self, level: Level, runs: Sequence[ModelRun]) -> None:
        model = self._checker.model_of(self._generated, level)
        criteria, expected = model.criteria, tensors.read(model.input_sets[0].expected)
        measure = cache(partial(self._checker.noise, self._generated, criteria))
        arithmetic = f"{criteria.narrowed_to} {criteria.has_fast_math}"
        measure_once = self._measures.setdefault(arithmetic, measure)
        judgement = judge_runs(criteria, runs, expected, measure_once)
        is_within_tolerance = _is_within_tolerance(judgement, criteria, expected)
        failure = None if is_within_tolerance else mismatch_of(judgement)
        self._note(
            level.name, failure=failure, is_within_tolerance=is_within_tolerance, was_run=True
        )

    def _note(self, level: str, **fields: object) -> None:
        self.seen[level] = replace(self.seen[level], **fields)


def _is_within_tolerance(
    judgement: Judgement, criteria: Criteria, expected: Sequence[Value]
) -> bool:
    """Among thousands of graphs, some exceed the measured allowance by rounding alone.

    Shrinking would then look for the sizes at which that is at its worst.
    """

    def is_small(name: str, fault: Fault) -> bool:
        reference = expected[criteria.names.index(name)]
        if not isinstance(reference, np.ndarray) or not isinstance(fault.found, float):
            return False
        usual = criteria.rules[name].usual_tolerance(reference.dtype)
        # The attributes of a node in float64 have only the digits of a float32.
        return bool(usual and fault.is_finite and fault.found < max(usual, TOLERANCES["float32"]))

    return judgement.aspect == "values" and all(is_small(*f) for f in judgement.faults.items())


def _is_within(level: Level, other: Level) -> bool:
    is_numbered = level.name.isdigit() and other.name.isdigit()
    return is_numbered and level.name < other.name
