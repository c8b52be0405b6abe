"""The rules for comparing a model's outputs. See `docs/comparison.md` for the reasons."""

from dataclasses import dataclass, field

import numpy as np

from tvm_harness.wire.arithmetic import Arithmetic
from tvm_harness.wire.tensors import Tensor

# Relative to an output's scale. They apply when the allowance cannot be measured.
TOLERANCES = {"float64": 1e-7, "float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}
_REAL_PART = {"complex64": "float32", "complex128": "float64"}
_MASK, _MASK_GAP = 1e4, 1e3


@dataclass(frozen=True)
class Rule:
    # From the manifest, relative to the output's scale. It replaces the measured allowance.
    tolerance: float | None = None
    # The narrowest float type in which the graph computes.
    precision: str = "float64"
    # An operator test's own rtol and atol, since its expected values may have few digits.
    also_within: tuple[float, float] | None = None
    # Only its shape and dtype can be checked.
    is_random: bool = False

    def usual_tolerance(self, dtype: np.dtype[np.generic]) -> float:
        """Zero for integers, and for floats of eight bits or fewer."""
        name = _REAL_PART.get(dtype.name, dtype.name)
        return max(TOLERANCES[name], TOLERANCES[self.precision]) if name in TOLERANCES else 0.0


@dataclass(frozen=True)
class UnorderedGroup:
    """Outputs that are compared together, because their order or their tie-breaking may vary."""

    kind: str
    outputs: tuple[str, ...]
    scores: str | None = None
    axis: int | None = None


@dataclass(frozen=True)
class Criteria:
    """Everything that decides whether a model's outputs are correct, except the expected values."""

    names: tuple[str, ...]
    rules: dict[str, Rule]
    groups: tuple[UnorderedGroup, ...] = ()
    # The axis of each `top-k` group's TopK node, keyed by the group's first output.
    top_k_axes: dict[str, int] = field(default_factory=dict)
    # Whether the expected values come from ONNX's own tests, and not from onnxruntime.
    is_definitive: bool = False
    inputs: tuple[str, ...] = ()
    # Whether an output's shape depends on values, and therefore on rounding.
    has_loose_shapes: bool = False
    arithmetic: Arithmetic = field(default_factory=Arithmetic)


def widened(tensor: Tensor) -> Tensor:
    with np.errstate(all="ignore"):
        return np.asarray(tensor, np.complex128 if tensor.dtype.kind == "c" else np.float64)


def is_text_tensor(tensor: Tensor) -> bool:
    return tensor.dtype.kind in "OUS"


def distances(actual: Tensor, reference: Tensor) -> Tensor:
    """The distance of each element from its reference. It is infinite for a wrong NaN or Inf."""
    if is_text_tensor(reference):
        return np.asarray(actual != reference, float)
    ours, theirs = widened(actual), widened(reference)
    with np.errstate(all="ignore"):
        apart = np.abs(ours - theirs)
    if reference.dtype.kind in "iu":
        # float64 cannot tell large 64-bit integers apart.
        return np.asarray(np.maximum(apart, actual != reference))
    if np.isfinite(apart).all():
        return np.asarray(apart)
    same = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
    return np.where(same, 0.0, np.where(np.isnan(apart), np.inf, apart))


def magnitudes_of(reference: Tensor) -> Tensor:
    """Absolute values, with zero for anything that is not a finite number."""
    if is_text_tensor(reference):
        return np.zeros(reference.shape)
    values = widened(reference)
    return np.where(np.isfinite(values), np.abs(values), 0.0)


def scale_of(reference: Tensor) -> Tensor:
    """The scale that tolerances and recorded errors are relative to: usually the largest magnitude.

    A value far above all the others, such as a mask of -1e9, is the scale only for itself. Users'
    manifests and expectations depend on this definition, so it must not change.
    """
    magnitudes = magnitudes_of(reference)
    scale = magnitudes.max(initial=0.0)
    if scale >= _MASK:
        levels = np.unique(magnitudes[magnitudes > 0])
        gaps = (levels[1:] >= _MASK) & (levels[1:] / _MASK_GAP >= levels[:-1])
        if gaps.any():
            scale = levels[:-1][gaps][0]
    return np.asarray(np.maximum(magnitudes, scale))
