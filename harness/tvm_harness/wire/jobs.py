"""The jobs that a TVM worker handles, and their results."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tvm_harness.wire.backends import BACKENDS, Backend
from tvm_harness.wire.build_spec import (
    BoundModel,
    BuildSpec,
    Linking,
    Offloaded,
    PassCall,
    Pipeline,
)
from tvm_harness.wire.calls import CallTimes, KernelCall
from tvm_harness.wire.job import Job
from tvm_harness.wire.worker_errors import WorkerError

Address = tuple[str, int]

# The installation


@dataclass(frozen=True)
class Installation:
    versions: dict[str, str]
    # Distinguishes two source builds that have the same version.
    identity: str
    python: str
    generators: tuple[str, ...]
    runtimes: tuple[str, ...]
    libraries: tuple[str, ...]
    operators: tuple[str, ...]
    runtime_folders: tuple[str, ...]
    include_folders: tuple[str, ...]
    # LLVM's name for this machine's CPU.
    cpu: str
    # The folder of the package `tvm`, and a hash of its code and of any patch from outside.
    location: str
    code: str
    # The compiled libraries that generate code.
    native_files: tuple[str, ...] = ()


@dataclass(frozen=True)
class DescribeInstallation(Job[Installation]):
    pass


@dataclass(frozen=True)
class SerialiseNode(Job[None]):
    """Segfaults if TVM is installed with an incompatible release of apache-tvm-ffi."""


@dataclass(frozen=True)
class CudaParts:
    # For the driver and for the runtime: what is wrong with it, and the remedy.
    problems: dict[str, str | None]
    # Whether the machine has an NVIDIA GPU, usable or not.
    has_gpu: bool


@dataclass(frozen=True)
class ExamineCuda(Job[CudaParts]):
    pass


@dataclass(frozen=True)
class TryNvrtc(Job[str | None]):
    """Says why TVM cannot compile CUDA without nvcc, if it cannot."""


@dataclass(frozen=True)
class ResolvedTarget:
    config: dict[str, Any]
    kind: str
    has_arch: bool
    triple: str
    libraries: tuple[str, ...]
    # LLVM's names of the optional instructions that its CPU code may use.
    cpu_features: tuple[str, ...]
    # The part of the target that describes the CPU: all of it, or its host.
    cpu_config: dict[str, Any]
    # Whether its kernels are for a CPU that it does not name, and so use the oldest instructions.
    is_generic: bool

    @property
    def backend(self) -> Backend:
        return BACKENDS[self.kind]


@dataclass(frozen=True)
class ResolveTarget(Job[ResolvedTarget]):
    config: str | dict[str, Any]
    host: str | dict[str, Any] | None
    # LLVM's names of features to turn off, if the target's CPU implies them.
    absent: tuple[str, ...] = ()


@dataclass(frozen=True)
class CheckPipeline(Job[None]):
    """Reject an invalid pipeline before any case can blame TVM for it."""

    pipeline: Pipeline
    target: dict[str, Any]


# Building


@dataclass(frozen=True)
class Import(Job[None]):
    """The worker keeps the module, for later jobs and for the workers that are forked from it."""

    model: BoundModel


@dataclass(frozen=True)
class IsSafeToFork(Job[bool]):
    """False if this worker has initialised CUDA, which its children could then not use."""


@dataclass(frozen=True)
class ServeForks(Job[None]):
    """Turn the worker into a fork server, so that its children start with what it has loaded."""


@dataclass(frozen=True)
class Lowered:
    # A structural hash of the lowered module: equal hashes mean the same program.
    program: str
    changed_by: tuple[str, ...]
    # If a database was applied: for each kernel, whether it used a record.
    tuned: dict[str, bool]
    seconds: float
    # If schedules were computed: the kernels that got none.
    unscheduled: tuple[str, ...] | None = None
    offloaded: tuple[Offloaded, ...] | None = None
    # If CUDA graphs were asked for: whether it has any.
    has_graphs: bool | None = None


@dataclass(frozen=True)
class Lower(Job[Lowered]):
    """Import, and run every Relax pass. The worker keeps the module for `Export`."""

    build_spec: BuildSpec


@dataclass(frozen=True)
class ShareFolding(Job[None]):
    """From now on, FoldConstant compiles each of its kernels once."""


@dataclass(frozen=True)
class Exported:
    kernels: int
    # The functions that the runtime must provide for this library.
    needs: tuple[str, ...]
    library_bytes: int
    seconds: float
    peak_memory: int
    is_parallel: bool = False


@dataclass(frozen=True)
class Fingerprint(Job[str]):
    """Hash what the code generators would receive for the module that was lowered."""

    linking: Linking


@dataclass(frozen=True)
class Export(Job[Exported]):
    """Generate code for the module that was lowered, and link it."""

    library: Path
    linking: Linking
    weight_bytes: int


# Following a build, with no code generated


@dataclass(frozen=True)
class InferredType:
    """The type that TVM inferred for a tensor. None marks whatever is unknown."""

    shape: tuple[int | None, ...] | None = None
    dtype: str | None = None
    # For a small integer tensor that TVM holds as a shape or a scalar: its number of elements.
    count: int | None = None
    # Whether it has no shape at all, not even a symbolic one.
    is_shapeless: bool = False


@dataclass(frozen=True)
class ListTypes(Job[dict[str, InferredType]]):
    """The type of each ONNX tensor, as far as `Import` got."""

    dims: dict[str, int]
    outputs: tuple[str, ...] = ()


@dataclass(frozen=True)
class Survey:
    # The index and the error of each node that raised.
    stops: list[tuple[int, WorkerError]]
    # The nodes whose results have no shape. Their outputs were also replaced by placeholders.
    shapeless: list[int]
    types: dict[str, InferredType]


@dataclass(frozen=True)
class SurveyImport(Job[Survey]):
    """Import every node. If a node raises, its outputs are replaced by placeholders."""

    model: BoundModel
    # The real shape and dtype of each tensor, and the tensors whose values are in the file.
    types: dict[str, tuple[tuple[int, ...], str]]
    constants: tuple[str, ...]
    constant_values: Path
    dims: dict[str, int]
    # Whether a placeholder keeps the symbols of the node's inputs, as its real result would.
    keeps_symbols: bool = False


@dataclass(frozen=True)
class OutlineStages(Job[None]):
    """Append a line of JSON for the importer and for each pass, as far as the build gets."""

    build_spec: BuildSpec
    dims: dict[str, int]
    output: Path
    # Whether to leave out the calls whose results nothing reads.
    only_used: bool = False


@dataclass(frozen=True)
class CheckPasses(Job[tuple[str, ...]]):
    """Fail at the first pass that breaks the module.

    Otherwise return the passes that changed it.
    """

    build_spec: BuildSpec
    dims: dict[str, int]
    has_empty_tensors: bool


@dataclass(frozen=True)
class DumpIr(Job[None]):
    """Write the module as it enters and leaves a pass, or all the passes if none is named."""

    build_spec: BuildSpec
    pass_name: str | None
    before: Path
    after: Path


@dataclass(frozen=True)
class ListPipelineFiles(Job[None]):
    """Write the path of each file that the level's passes read, followed by a zero byte."""

    build_spec: BuildSpec
    output: Path


# On a device


@dataclass(frozen=True)
class RestartIfCudaIsLost(Job[None]):
    """If a parent had initialised CUDA, the worker becomes a new process and loses its state."""


@dataclass(frozen=True)
class OpenDevice(Job[None]):
    kind: str
    threads: int | None
    # TVM's pool rounds sizes up, which would hide an overrun from the emulator.
    without_pool: bool = False
    # Whether a local runtime must have several threads, whatever its default is.
    needs_threads: bool = False


@dataclass(frozen=True)
class ReleaseDevice(Job[None]):
    """Free all that the loaded libraries hold. It fails if the device is not healthy."""


@dataclass(frozen=True)
class ListGpus(Job[list[str]]):
    """The visible GPUs of the same model as the first, as CUDA_VISIBLE_DEVICES names them."""


@dataclass(frozen=True)
class SetThreads(Job[int]):
    """Return how many threads the runtime now uses."""

    count: int


@dataclass(frozen=True)
class Hardware:
    # The machine's name as uname gives it, then /proc/cpuinfo.
    system: str
    threads: int
    gpu: str | None
    arch: str | None
    gpu_bytes: int = 0
    # Target attributes that TVM does not query from the device.
    limits: dict[str, int] = field(default_factory=dict)
    # The target's `model`, unless the user states one.
    model: str | None = None


@dataclass(frozen=True)
class Identify(Job[Hardware]):
    probe: Path | None


@dataclass(frozen=True)
class Memory:
    now: int
    peak: int
    # Without the pages of mapped files, which the system can drop. None if it does not say.
    allocated: int | None


@dataclass(frozen=True)
class ReadMemory(Job[Memory | None]):
    """The bytes in use: the process's resident memory or, on CUDA, what it allocated on the GPU.

    A GPU's allocations are counted from the first call of this job.
    """

    probe: Path


@dataclass(frozen=True)
class Load(Job[float]):
    """Return the seconds that it took, without the upload."""

    name: str
    library: Path


@dataclass(frozen=True)
class Execute(Job[tuple[int, ...]]):
    """Return the indices of the inputs that the run modified."""

    name: str
    inputs: Path
    outputs: Path
    output_count: int
    # Only a remote device needs it.
    probe: Path | None


@dataclass(frozen=True)
class RunLoader(Job[None]):
    """Run each input file in turn, through one loader of the export in this folder."""

    folder: Path
    inputs: tuple[Path, ...]
    outputs: tuple[Path, ...]
    # The command that starts the C++ example. None uses the Python loader.
    example: tuple[str, ...] | None


@dataclass(frozen=True)
class ExecuteNatively(Job[list[tuple[int, ...]]]):
    """Like `Execute`, but from C++, for each input file in turn, on one virtual machine.

    A sequence output is flattened to its tensors.
    """

    executable: Path
    library: Path
    kind: str
    needs: tuple[str, ...]
    inputs: tuple[Path, ...]
    outputs: tuple[Path, ...]


@dataclass(frozen=True)
class BindInputs(Job[None]):
    name: str
    inputs: Path


@dataclass(frozen=True)
class Sampled:
    # For each sample, the mean time of its runs.
    seconds: list[float]
    # How much of all that time the calling thread waited for a core.
    waited_seconds: float
    # How many of the system's threads were running or waiting at the end, including the model's.
    runnable: int
    # How many processes compute on the GPU, including the model's. Zero if that is unknown.
    gpu_processes: int = 0


@dataclass(frozen=True)
class Sample(Job[Sampled]):
    name: str
    warm_up_runs: int
    runs: int
    count: int
    probe: Path


@dataclass(frozen=True)
class WaitUntilIdle(Job[None]):
    probe: Path


@dataclass(frozen=True)
class ListCalls(Job[list[KernelCall]]):
    """Run a loaded model once in a second machine, which is kept for `TimeCalls`."""

    name: str
    inputs: Path
    # Whether to summarise the tensors of each call.
    with_values: bool
    probe: Path


@dataclass(frozen=True)
class TimeCalls(Job[list[CallTimes]]):
    name: str
    runs: int
    probe: Path


@dataclass(frozen=True)
class Peaks:
    """The most that the device can do in a second: float32 operations, and bytes of memory."""

    operations: float
    bytes: float


@dataclass(frozen=True)
class MeasurePeaks(Job[Peaks | None]):
    probe: Path


@dataclass(frozen=True)
class WritePeakKernel(Job[None]):
    """Write a GPU kernel for `BuildCandidate`. With no arithmetic, it only copies its elements."""

    elements: int
    multiply_adds: int
    file: Path


# RPC


@dataclass(frozen=True)
class Queue:
    boards: int
    free: int
    pending: int


@dataclass(frozen=True)
class ListQueues(Job[dict[str, Queue]]):
    tracker: Address


@dataclass(frozen=True)
class AskForBoard(Job[tuple[str, int, str]]):
    """The host, the port and the one-off key of a free board."""

    tracker: Address
    key: str
    wait: float
    grace: float


@dataclass(frozen=True)
class Connect(Job[None]):
    address: Address
    is_tracker: bool
    key: str
    # The time limits for a free board, for a server to register, and for the whole lease.
    wait: float
    grace: float
    timeout: int


@dataclass(frozen=True)
class Disconnect(Job[None]):
    pass


@dataclass(frozen=True)
class HostTracker(Job[int]):
    """Start a tracker on loopback, and return its port."""


@dataclass(frozen=True)
class HostServer(Job[None]):
    tracker_port: int
    key: str
    # Starts a server other than TVM's own.
    command: tuple[str, ...] | None


# Tuning


@dataclass(frozen=True)
class Task:
    name: str
    # A structural hash of its kernel, and how often the model calls it.
    workload: str
    weight: int


@dataclass(frozen=True)
class CheckDatabase(Job[None]):
    """Reject a tuning database that is damaged, or is for another target."""

    folder: Path
    target: dict[str, Any]


@dataclass(frozen=True)
class OpenTuner(Job[list[Task]]):
    build_spec: BuildSpec
    folder: Path
    search: str
    seed: int


# In place of a dtype: the argument is a symbolic size, whose value is the one entry of its shape.
SIZE = "size"


@dataclass(frozen=True)
class KernelArguments:
    """What is needed to make up inputs for a kernel, so that it can be timed alone."""

    dtypes: tuple[str, ...]
    shapes: tuple[tuple[int, ...], ...]
    # Whether the kernel divides by integers from its arguments, which must then not be zero.
    has_divisor: bool = False


@dataclass(frozen=True)
class Candidate:
    schedule: str
    arguments: KernelArguments


@dataclass(frozen=True)
class SampleCandidate(Job[Candidate | None]):
    """Write a schedule that has not been tried yet, if one can be found."""

    workload: str
    seen: frozenset[str]
    file: Path


@dataclass(frozen=True)
class BuildCandidate(Job[None]):
    file: Path
    target: dict[str, Any]
    library: Path
    linking: Linking


@dataclass(frozen=True)
class TimeCandidate(Job[float]):
    library: Path
    arguments: KernelArguments


@dataclass(frozen=True)
class CommitCandidate(Job[None]):
    workload: str
    seconds: float


# The fields of a kernel's `Choices` that differ from the computed ones.
Changes = dict[str, int | bool]


@dataclass(frozen=True)
class GuidedTasks:
    # The kernels that have a computed schedule, each with the changes to try.
    tasks: list[tuple[Task, list[Changes]]]
    # The kernels that cannot be timed alone, because their sizes depend on the data.
    untimed: list[str]


@dataclass(frozen=True)
class OpenGuidedTuner(Job[GuidedTasks]):
    # The passes that make the kernels, the `code` of the schedule rules, and the later passes.
    build_spec: BuildSpec
    rules: str
    last_passes: tuple[PassCall, ...]
    folder: Path
    dims: dict[str, int]


@dataclass(frozen=True)
class ScheduleCandidate(Job[Candidate | None]):
    """Write a kernel's schedule with these changes, unless they do not apply to it."""

    workload: str
    changes: Changes
    file: Path


@dataclass(frozen=True)
class CommitSchedules(Job[None]):
    """Store a record for each workload, with its changes and its seconds."""

    folder: Path
    schedules: dict[str, tuple[Changes, float]]


@dataclass(frozen=True)
class CompareCandidates(Job[list[float] | None]):
    """The candidate's time over the best one's, pair by pair. None if their outputs differ."""

    library: Path
    best_library: Path
    arguments: KernelArguments
    # For each float type: how far two outputs may differ, as a share of their scale.
    tolerances: dict[str, float]


# Bug reports


@dataclass(frozen=True)
class LocateConverter(Job[str | None]):
    """The `FILE:LINE` of the function that imports an ONNX operator of this model."""

    model: BoundModel
    operator: str


@dataclass(frozen=True)
class LocateLegalisation(Job[str | None]):
    """The `FILE:LINE` of the rule for this Relax operator, or else for the one behind `tensor`."""

    build_spec: BuildSpec
    operator: str | None
    tensor: str


@dataclass(frozen=True)
class LocatePass(Job[str | None]):
    """The `FILE:LINE` of a pass of TVM's, if it is written in Python."""

    name: str


@dataclass(frozen=True)
class RunTest(Job[None]):
    """Run the test functions of a file. It may change anything, so close the worker afterwards."""

    source: str
    variables: dict[str, str]
