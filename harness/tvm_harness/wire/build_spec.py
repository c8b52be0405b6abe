"""What a TVM worker is told of a model and of how to build it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

APPLY_DATABASE = "MetaScheduleApplyDatabase"
# The pass that applies DLight's schedules.
SCHEDULING = "ApplyDefaultSchedule"
# On a GPU, a level can leave these out as it does a pass.
FAST_MATH, DLIGHT = "fast-math", "dlight"
NO_FAST_MATH_VARIABLE = "TVM_CUDA_NVCC_NO_FAST_MATH"
# A string is a size that stays symbolic.
Shapes = dict[str, tuple[int | str, ...]]


@dataclass(frozen=True)
class BoundModel:
    """An ONNX file, and its inputs' shapes as TVM is to see them."""

    file: Path
    shapes: Shapes


@dataclass(frozen=True)
class PassCall:
    """A pass of `tvm.relax.transform`, or a user's `module:function`."""

    name: str
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    # A Relax operator without which the pass is left out.
    only_with: str | None = None


@dataclass(frozen=True)
class Pipeline:
    passes: tuple[PassCall, ...]
    # Where a user's functions are imported from.
    root: Path
    # Passes that are skipped inside a user's function, or inside the stock pipeline.
    without: tuple[str, ...] = ()
    # Whether TVM's default pipeline runs whole, with its own folding and fusing on a GPU.
    is_stock: bool = False


@dataclass(frozen=True)
class BuildSpec:
    model: BoundModel
    target: dict[str, Any]
    pipeline: Pipeline


@dataclass(frozen=True)
class Nvcc:
    path: str
    has_fast_math: bool
    # The emulated GPU runs the PTX, which a cubin holds only if asked.
    keeps_ptx: bool


@dataclass(frozen=True)
class Linking:
    # None leaves the objects unlinked, which is as far as a build goes with no cross compiler.
    linker: tuple[str, ...] | None
    # With one, CUDA source is replaced by device code.
    nvcc: Nvcc | None = None
