"""The resources that all the cases of one process share."""

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from tvm_harness.core.case import Case
from tvm_harness.core.device import DeviceSpec
from tvm_harness.core.errors import InfrastructureError
from tvm_harness.core.model import ModelSpec
from tvm_harness.core.record import Record
from tvm_harness.core.result import FailureError
from tvm_harness.devices.native_cpu import NativeCpu, native_cpu
from tvm_harness.devices.pool import DevicePool
from tvm_harness.matrix.config import Config
from tvm_harness.matrix.levels import is_form_of_fast, precision_of
from tvm_harness.matrix.target_syntax import parse_target
from tvm_harness.store.cache import Cache
from tvm_harness.store.expectations import Expectations
from tvm_harness.store.runs import new_run_id
from tvm_harness.wire.arithmetic import Arithmetic
from tvm_harness.wire.backends import CPU, Backend
from tvm_harness.wire.build_options import BuildOption
from tvm_harness.wire.jobs import ResolvedTarget
from tvm_harness.wire.peers import ONNXRUNTIME_ON_THE_CPU, Peer
from tvm_harness.wire.runs import REPEATS
from tvm_harness.wire.system import this_system
from tvm_harness.workers.capacity import MemoryBudget, free_memory
from tvm_harness.workers.compiler.environment import TvmEnvironment
from tvm_harness.workers.compiler.imported_modules import ImportedModules
from tvm_harness.workers.compiler.native_tools import NativeTools
from tvm_harness.workers.locks import MachineLock, lock_file
from tvm_harness.workers.log import Log, Progress
from tvm_harness.workers.peer_environment import PeerEnvironment
from tvm_harness.workers.reference.environment import OnnxEnvironment
from tvm_harness.workers.worker import GENEROUS, LazyWorker, Worker, WorkerFailed
from tvm_harness.zoo.downloads import Sources


class Session(Record, frozen=True):
    config: Config
    run_id: str
    tvm: TvmEnvironment
    # Runs the baselines' builds, if they need another TVM.
    baseline_tvm: TvmEnvironment | None
    onnx: OnnxEnvironment
    # Times onnxruntime on a GPU, if a Python was named for that.
    peer: PeerEnvironment | None
    cache: Cache
    sources: Sources
    native: NativeTools
    devices: DevicePool
    modules: ImportedModules
    machine: MachineLock
    memory: MemoryBudget
    expectations: Expectations
    progress: Progress | None
    # How many cases the whole run times, over all of its shards.
    timed_cases: int = 1
    # A --dim or --shape that one model lacks is valid if another model of the run has it.
    sizes_in_use: frozenset[str] = frozenset()
    # If it is set, extra input sets are run until this time, instead of within their own budget.
    input_sets_deadline: float | None = None
    # How often a build with parallel loops is run on its first input set.
    repeats: int = REPEATS

    @property
    def input_sets_budget(self) -> float:
        if self.input_sets_deadline is None:
            return self.config.project.settings.input_sets_budget
        return max(self.input_sets_deadline - time.monotonic(), 0.0)

    @property
    def name_of_input_sets_budget(self) -> str:
        return "input-sets-budget" if self.input_sets_deadline is None else "--budget"

    @property
    def versions(self) -> dict[str, str]:
        return self.tvm.versions | {"onnxruntime": self.onnx.versions["onnxruntime"]}

    def start(self) -> None:
        """Start both fork servers, so that they import their libraries in parallel."""
        self.tvm.start()
        self.onnx.start()

    def log_for(self, case: Case) -> Log:
        return Log(case.id, self.progress)

    def target_of(self, case: Case) -> ResolvedTarget:
        if case.target.is_native:
            return self._native_target(case)
        host = case.device.host
        return self.tvm.resolve(case.target, parse_target(host).config if host else None)

    def _native_target(self, case: Case) -> ResolvedTarget:
        """The device's settings give the architecture, and the device itself gives the CPU."""
        device = case.device
        own = self.target_of(replace(case, target=parse_target(device.target or CPU.kind)))
        stated = own.cpu_config
        config = {key: value for key, value in stated.items() if key not in ("mcpu", "host")}
        if device.is_local:
            cpu = native_cpu(this_system(), self.tvm.installation.cpu)
        else:
            generic = self.tvm.resolve(replace(case.target, config=config), None)
            cpu = self._remote_cpu(device, generic)
        if name := cpu.name or stated.get("mcpu"):
            config["mcpu"] = name
        if isinstance(case.target.config, dict):
            config |= case.target.config | {"kind": CPU.kind}
        return self.tvm.resolve(replace(case.target, config=config), None, cpu.absent)

    def _remote_cpu(self, device: DeviceSpec, generic: ResolvedTarget) -> NativeCpu:
        try:
            hardware = self.devices.hardware(device, generic)
        except (WorkerFailed, FailureError, InfrastructureError) as error:
            text = f"target native: device {device.name} cannot be asked for its CPU: {error}"
            raise InfrastructureError(text) from None
        is_here = not device.emulated and self.devices.is_this_machine(device, generic)
        return native_cpu(hardware.system, self.tvm.installation.cpu if is_here else None)

    def lacks_converter(self, spec: ModelSpec, operator: str) -> bool:
        """A user's importer may convert any operator."""
        importer = self.config.importer_of(spec)
        has_function = importer is not None and importer.function is not None
        return not has_function and operator not in self.tvm.installation.operators

    def backend_of(self, case: Case) -> Backend:
        return self.target_of(case).backend

    def options_of(self, case: Case) -> list[BuildOption]:
        """The build options that are on."""
        backend = self.backend_of(case)
        is_fast = is_form_of_fast(case.level) or case.level.computes_schedules
        usual = backend.fast_options if is_fast else None
        options = []
        for option in usual or backend.options:
            if option.off_variable and os.environ.get(option.off_variable):
                continue
            if case.level.options.get(option.name, True):
                options.append(option)
        return options

    def arithmetic_of(self, case: Case) -> Arithmetic:
        functions = self.backend_of(case).functions
        for option in self.options_of(case):
            functions = option.functions or functions
        narrowed_to = precision_of(case.level, self.config.project.settings.precisions)
        return Arithmetic(narrowed_to, functions)

    def peers_of(self, case: Case) -> tuple[Peer, ...]:
        """The first computes in the build's own precision."""
        on_its_device = self.backend_of(case).device_peers if self.peer else ()
        return on_its_device or (ONNXRUNTIME_ON_THE_CPU,)

    def peer_worker(self, log: Log) -> LazyWorker:
        """For the peers that are not on the CPU."""

        def start() -> Worker:
            assert self.peer is not None
            return self.peer.worker(log, self.config.limits.at_least(GENEROUS.seconds))

        return LazyWorker(start)

    def reference_worker(self, log: Log) -> LazyWorker:
        # A short timeout that is meant to catch a hang in TVM must not apply to the reference.
        limits = self.config.limits.at_least(GENEROUS.seconds)
        return LazyWorker(lambda: self.onnx.worker(log, limits))


def _peer_python(config: Config) -> str | None:
    """The setting's path is relative to the project."""
    stated = config.project.settings.peer_python
    if config.options.peer_python or stated is None:
        return config.options.peer_python
    return str(config.project.root / Path(stated).expanduser())


@contextlib.contextmanager
def open_session(
    config: Config,
    progress: Progress | None = None,
    run_id: str | None = None,
    tvm: TvmEnvironment | None = None,
    onnx: OnnxEnvironment | None = None,
) -> Iterator[Session]:
    """No process is started until it is needed. An environment that is passed in is not closed."""
    options = config.options
    run_id = run_id or new_run_id()
    with contextlib.ExitStack() as stack:
        cache = Cache(config.project.cache_folder, run_id if options.no_cache else None, lock_file)
        stack.callback(cache.close)
        if tvm is None:
            stack.callback((tvm := TvmEnvironment.at(options.tvm_python)).close)
        if onnx is None:
            stack.callback((onnx := OnnxEnvironment()).close)
        baseline_tvm = None
        if options.baseline_python:
            stack.callback((baseline_tvm := TvmEnvironment.at(options.baseline_python)).close)
        peer = None
        if peer_python := _peer_python(config):
            stack.callback((peer := PeerEnvironment(peer_python)).close)
        native = NativeTools(tvm, cache)
        stack.callback((devices := DevicePool(tvm, native, config.limits, config.at_once)).close)
        stack.callback((modules := ImportedModules(tvm, config.limits)).close)
        yield Session(
            config=config,
            run_id=run_id,
            tvm=tvm,
            baseline_tvm=baseline_tvm,
            onnx=onnx,
            peer=peer,
            cache=cache,
            sources=Sources(cache.folder),
            native=native,
            devices=devices,
            modules=modules,
            machine=MachineLock(run_id),
            memory=MemoryBudget(free_memory()),
            expectations=Expectations(config.results),
            progress=progress,
        )
