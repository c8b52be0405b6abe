"""Checks one small graph at several levels.

It uses the same steps as `observe`, but one worker imports the graph, builds every level and runs
the builds. That is what makes a hunt faster than `check`.
"""

import dataclasses
import itertools
import math
import time
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from tvm_harness.compare.inferred import compare_inferred
from tvm_harness.compare.outputs import Fault
from tvm_harness.compare.rules import TOLERANCES
from tvm_harness.core.case import Case, Level
from tvm_harness.core.model import Manifest, ModelSpec, Source
from tvm_harness.core.record import Record
from tvm_harness.core.reference import InputSet
from tvm_harness.core.result import Failure
from tvm_harness.hunt.jobs import GeneratedGraph
from tvm_harness.matrix.matrix import Place
from tvm_harness.steps.backends.toolkit import Tooling
from tvm_harness.steps.build import STAGES_BEFORE_CODE, Build, build, build_up_to, pipeline_of
from tvm_harness.steps.compare import Comparison, compare, opinion_on
from tvm_harness.steps.execute import Execution, execute_all
from tvm_harness.steps.failures import Stop, step
from tvm_harness.steps.model_files import ModelFile
from tvm_harness.steps.observation import Observation
from tvm_harness.steps.prepare import PreparedModel, for_build
from tvm_harness.steps.session import Session
from tvm_harness.steps.variations import raise_unless_judged
from tvm_harness.store.files import file_digest
from tvm_harness.wire import jobs, tensors
from tvm_harness.wire.build_options import FAST_MATH
from tvm_harness.wire.build_spec import BoundModel, BuildSpec
from tvm_harness.wire.runs import ModelRun
from tvm_harness.workers.log import Log
from tvm_harness.workers.reference.criteria import criteria_for
from tvm_harness.workers.worker import LazyWorker, Worker

# Short limits, because a hang would block the hunt. The first applies to every import, the second
# to the passes while shrinking. A defect is confirmed with the full limit before it is reported.
_IMPORT_SECONDS, _LOWERING_SECONDS = 3, 10


class LevelResult(Record, frozen=True):
    """What happened to a graph at one level."""

    level: Level
    observation: Observation
    # Whether LLVM's optimiser ran.
    is_optimised: bool = False
    # Whether only the shape suite's checks show the failure.
    is_type_failure: bool = False
    # Whether its values differ, but too little to tell a defect from rounding.
    is_within_tolerance: bool = False
    # The overruns and races that the emulated GPU reported.
    device_reports: tuple[str, ...] = ()

    @property
    def failure(self) -> Failure | None:
        return None if self.is_within_tolerance else self.observation.failure

    @property
    def was_run(self) -> bool:
        return bool(self.observation.comparisons)


class OutOfTime(Exception):
    """The hunt's time limit and its grace period have both expired."""


class GraphChecker:
    """Serves one thread, and keeps its files in `folder`."""

    def __init__(
        self, session: Session, place: Place, tooling: Tooling, reference: LazyWorker, folder: Path
    ) -> None:
        self.session, self.tooling, self.reference = session, tooling, reference
        self.deadline = math.inf
        self._place, self._folder = place, folder
        self._numbers = itertools.count()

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
        """It replaces the step `prepare`, since the generator has already run the reference."""
        path, info = Path(generated.file), generated.info
        inputs, expected = generated.beside(".fed.tensors"), generated.beside(".expected.tensors")
        model = PreparedModel(
            ModelFile(path, file_digest(path), info),
            BoundModel(path, {each.name: each.dims or () for each in info.inputs}),
            (InputSet(inputs, expected, dims=generated.dims),),
            criteria_for(Manifest(), info, {}, (), None),
        )
        return for_build(self.session, self.case_of(generated, level), model)

    def check(
        self,
        generated: GeneratedGraph,
        levels: Sequence[Level],
        optimised: Collection[str] = (),
        stop_after: LevelResult | None = None,
    ) -> list[LevelResult]:
        """LLVM's optimiser takes most of a build's time, so only the `optimised` levels use it.

        With `stop_after`, the steps that come after that failure's stage are skipped. A numbered
        level is also skipped if a lower one could not be built.
        """
        failure = stop_after.failure if stop_after else None
        with Log() as log, LazyWorker(lambda: self._new_builder(log, failure)) as worker:
            graph = _GraphCheck(self, generated, log, worker)
            for level in levels:
                graph.build(level, level.name in optimised, failure)
            if stop_after is None or stop_after.is_type_failure:
                graph.check_types()
            if not (self.session.config.options.compile_only or (failure and failure.is_in_build)):
                graph.run()
        results = graph.results()
        for result in results:
            raise_unless_judged(result.failure)
        return results

    def compare(
        self, model: PreparedModel, runs: Sequence[tuple[int, ModelRun]], log: Log
    ) -> tuple[Comparison, ...] | Stop:
        """The reference is doubted only once a graph has been shrunk, which saves time."""
        what = (
            model.criteria,
            model.input_sets,
            runs,
            model.original.source,
        )
        return compare(self.session, *what, log, self.reference, trusts_reference=True)

    def is_disputed(self, generated: GeneratedGraph, level: Level) -> bool:
        """Whether ONNX's evaluator disagrees with onnxruntime about this graph."""
        model = self.model_of(generated, level)
        about = (model.criteria, model.original.source)
        with Log() as log:
            opinion = opinion_on(
                self.session, *about, model.input_sets[0].inputs, log, self.reference
            )
        return bool(opinion.corrections)

    def _new_builder(self, log: Log, stop_after: Failure | None) -> Worker:
        limits = self.session.config.limits
        if stop_after and stop_after.stage in STAGES_BEFORE_CODE:
            limits = replace(limits, seconds=min(limits.seconds, _LOWERING_SECONDS))
        worker = self.session.tvm.worker(log, limits)
        worker.call(jobs.ShareFolding())
        return worker


class _GraphCheck:
    """The state of one call of `GraphChecker.check`."""

    def __init__(
        self, checker: GraphChecker, generated: GeneratedGraph, log: Log, worker: LazyWorker
    ) -> None:
        self._checker, self._session, self._generated = checker, checker.session, generated
        self._log, self._worker = log, worker
        # Both by the name of the level.
        self._results: dict[str, LevelResult] = {}
        self._type_failures: dict[str, Failure] = {}

    def results(self) -> list[LevelResult]:
        """Wrong types are reported only if nothing else fails, since users see wrong outputs."""
        results = dict(self._results)
        if not any(result.failure for result in results.values()):
            for name, failure in self._type_failures.items():
                seen = replace(results[name].observation, failures=(failure,))
                results[name] = replace(
                    results[name], observation=seen, is_type_failure=True, is_within_tolerance=False
                )
        return list(results.values())

    def build(self, level: Level, is_optimised: bool, stop_after: Failure | None) -> None:
        if any(each.failure and _is_below(each.level, level) for each in self._results.values()):
            return
        seen = self._build(level, is_optimised, stop_after)
        self._results[level.name] = LevelResult(level, seen, is_optimised)
        if level.has_functions:  # a user's function may have changed the worker's state
            self._worker.close()

    def check_types(self) -> None:
        """If one level's passes are a prefix of another's, only the longer level is checked."""
        built = [each.level for each in self._results.values() if each.failure is None]
        if built and isinstance(failure := self._check_import(built[0]), Failure):
            self._type_failures[built[0].name] = failure
        for level in built:
            count = len(level.passes)
            if any(o.passes[:count] == level.passes and o.passes[count:] for o in built):
                continue
            if isinstance(stop := self._check_passes(level), Stop):
                self._type_failures.setdefault(level.name, stop.failure)
            if level.has_functions:
                self._worker.close()

    def run(self) -> None:
        """Levels that share a library share its run."""
        builds, levels_of = dict[Path, Build](), dict[Path, list[Level]]()
        for result in self._results.values():
            if (built := result.observation.build) is not None:
                builds[built.library] = built
                levels_of.setdefault(built.library, []).append(result.level)
        if not levels_of:
            return
        first = next(iter(self._results.values())).level
        case = self._checker.case_of(self._generated, first)
        model = self._checker.model_of(self._generated, first)
        # The emulated GPU reports overruns and races per lease, so each library needs its own.
        batches = [[each] for each in levels_of] if case.device.is_emulated_gpu else [[*levels_of]]
        for libraries in batches:
            self._log.from_the_device.clear()
            batch = [builds[library] for library in libraries]
            executions = execute_all(self._session, case, model, batch, self._log, self._worker)
            for library, execution in zip(libraries, executions, strict=True):
                for level in levels_of[library]:
                    self._compare(level, execution)

    def _build(self, level: Level, is_optimised: bool, stop_after: Failure | None) -> Observation:
        case = self._checker.case_of(self._generated, level)
        model = self._checker.model_of(self._generated, level)
        tooling = self._tooling_for(case, is_optimised)
        seen = Observation(model=model)
        imported = step(self._worker.call_within)(jobs.Import(model.bound), _IMPORT_SECONDS)
        if isinstance(imported, Stop):
            return seen.stopped(imported)
        if stop_after and stop_after.stage in STAGES_BEFORE_CODE:
            spec = BuildSpec(model.bound, tooling.target, pipeline_of(self._session, case))
            changed_by = build_up_to(stop_after.stage, spec, self._worker)
            if isinstance(changed_by, Stop):
                return seen.stopped(changed_by)
            return replace(seen, changed_by=changed_by)
        built = build(self._session, case, model, tooling, self._worker)
        return seen.stopped(built) if isinstance(built, Stop) else seen.built(built)

    def _tooling_for(self, case: Case, is_optimised: bool) -> Tooling:
        tooling = self._checker.tooling
        if not is_optimised:
            quick_build = self._session.backend_of(case).quick_build
            tooling = replace(tooling, target=quick_build | tooling.target)
        if (nvcc := tooling.linking.nvcc) is None:
            return tooling
        nvcc = dataclasses.replace(nvcc, has_fast_math=FAST_MATH in self._session.options_of(case))
        return replace(tooling, linking=dataclasses.replace(tooling.linking, nvcc=nvcc))

    @step
    def _check_import(self, level: Level) -> Failure | None:
        self._worker.call(jobs.Import(self._checker.model_of(self._generated, level).bound))
        inferred = self._worker.call(jobs.ListTypes(self._generated.dims))
        return compare_inferred(self._generated.graph, inferred)[0]

    @step
    def _check_passes(self, level: Level) -> None:
        generated, target = self._generated, self._checker.tooling.target
        bound = self._checker.model_of(generated, level).bound
        pipeline = pipeline_of(self._session, self._checker.case_of(generated, level))
        spec = BuildSpec(bound, target, pipeline)
        self._worker.call(jobs.CheckPasses(spec, generated.dims, generated.graph.has_empty_tensors))

    def _compare(self, level: Level, execution: Execution) -> None:
        result, model = self._results[level.name], self._checker.model_of(self._generated, level)
        comparisons = self._checker.compare(model, execution.runs, self._log)
        seen = result.observation.executed(model.input_sets, execution, comparisons)
        self._results[level.name] = replace(
            result,
            observation=seen.with_device_reports(self._log.from_the_device),
            is_within_tolerance=execution.stop is None and _is_within_tolerance(seen, model),
            device_reports=tuple(self._log.from_the_device),
        )


def _is_within_tolerance(seen: Observation, model: PreparedModel) -> bool:
    """Among thousands of graphs, some exceed the measured allowance by rounding alone.

    Shrinking such a graph would only search for the sizes at which rounding is worst.
    """
    if (mismatch := seen.first_mismatch) is None or mismatch.judgement.aspect != "values":
        return False
    criteria = model.criteria
    expected = dict(zip(criteria.names, tensors.read(mismatch.input_set.expected), strict=False))

    def is_small(name: str, fault: Fault) -> bool:
        # An overwritten input is a fault too, and has no expected value.
        reference = expected.get(name)
        if not isinstance(reference, np.ndarray) or not isinstance(fault.found, float):
            return False
        usual = criteria.rules[name].usual_tolerance(reference.dtype)
        # Attributes are float32, even in a node that computes in float64.
        return bool(usual and fault.is_finite and fault.found < max(usual, TOLERANCES["float32"]))

    return all(is_small(name, fault) for name, fault in mismatch.judgement.faults.items())


def _is_below(level: Level, other: Level) -> bool:
    return level.name.isdigit() and other.name.isdigit() and level.name < other.name
