"""Tells a TVM worker which model to build, and how."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

APPLY_DATABASE = "MetaScheduleApplyDatabase"
LEGALIZE = "LegalizeOps"
# The pass of the level `fast` that computes schedules.
SCHEDULE_KERNELS = "ScheduleKernels"
# Its pass that keeps every index inside its table.
GUARD_INDICES = "GuardIndices"
# Its pass that must see a CumSum before TVM gives that its form for a GPU.
SUMS_TO_RANGES = "SumsToRanges"
OWN_CODE_PACKAGE = "tvm_harness.in_tvm.fast"
# The attribute of a kernel that has a schedule.
IS_SCHEDULED = "tirx.is_scheduled"
# The attribute of a kernel that lists the settings of a PassContext that its schedule needs.
PASS_SETTINGS = "fast_pass_settings"
# The attribute of a kernel that the schedule rules for a CPU have finished.
IS_FOR_A_CPU = "fast_is_for_a_cpu"
# The attribute of a kernel, or of one of its blocks, whose form TVM itself never gives to DLight.
OWN_FORM = "fast_own_form"
# The pass that applies DLight's schedules.
SCHEDULING = "ApplyDefaultSchedule"
# The function of a library with CUDA graphs that launches the same kernels one by one.
WITHOUT_GRAPHS = "main_without_graphs"
OFFLOADING_LIBRARIES = ("cudnn", "cublas")
# A string is a size that stays symbolic.
Shapes = dict[str, tuple[int | str, ...]]


@dataclass(frozen=True)
class Importer:
    """Options for `from_onnx`, or a user's `module:function` that replaces it."""

    options: dict[str, Any] = field(default_factory=dict)
    function: str | None = None
    # Where the function is imported from.
    root: Path = Path()


@dataclass(frozen=True)
class BoundModel:
    """An ONNX file, and the input shapes that TVM is given."""

    file: Path
    shapes: Shapes
    importer: Importer | None = None

    @property
    def has_function(self) -> bool:
        return bool(self.importer and self.importer.function)


@dataclass(frozen=True)
class PassCall:
    """A pass of `tvm.relax.transform` or of the harness, or a user's `module:function`."""

    name: str
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    # The pass runs only if the module calls this Relax operator.
    only_with: str | None = None
    # It runs only for this kind of target.
    only_on: str | None = None
    # For a pass of the harness: where it is defined, as `module:name` in `OWN_CODE_PACKAGE`.
    code: str | None = None


@dataclass(frozen=True)
class Pipeline:
    """A level, as it runs for one kind of target."""

    passes: tuple[PassCall, ...]
    # Where a user's functions are imported from.
    root: Path
    # Passes that are skipped inside a user's function, or inside the stock pipeline.
    without: tuple[str, ...] = ()
    # The names of the build options that are on.
    options: tuple[str, ...] = ()
    # Whether TVM's default pipeline runs unchanged, including its folding and fusion on a GPU.
    is_stock: bool = False


@dataclass(frozen=True)
class BuildSpec:
    model: BoundModel
    target: dict[str, Any]
    pipeline: Pipeline


@dataclass(frozen=True)
class Offloaded:
    """A call that goes to a vendor's library."""

    function: str
    # TVM's name for what it computes, such as `cublas.matmul_bias`.
    pattern: str
    # The shape of its result, with None for a symbolic size, and a hash of its operators.
    shape: tuple[int | None, ...]
    program: str


@dataclass(frozen=True)
class Nvcc:
    path: str
    has_fast_math: bool
    # The emulated GPU runs PTX, which a cubin contains only on request.
    keeps_ptx: bool


@dataclass(frozen=True)
class Linking:
    # None leaves the objects unlinked. That is all that is possible without a cross compiler.
    linker: tuple[str, ...] | None
    # If it is set, CUDA source is replaced by device code.
    nvcc: Nvcc | None = None


def module_file(function: str) -> str:
    """The file that defines a user's `module:function`, relative to its root."""
    return function.partition(":")[0].removesuffix(".py").replace(".", "/") + ".py"
