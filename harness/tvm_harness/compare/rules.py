"""What is known of a model's outputs before any is seen. `docs/comparison.md` gives the reasons."""

from dataclasses import dataclass, field

import numpy as np

from tvm_harness.wire.tensors import Tensor

# As shares of an output's scale, for where the allowance cannot be measured.
TOLERANCES = {"float64": 1e-7, "float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}
_REAL_PART = {"complex64": "float32", "complex128": "float64"}
_MASK, _MASK_GAP = 1e4, 1e3


@dataclass(frozen=True)
class Rule:
    # From the manifest, as a share of the output's scale. It replaces the measured allowance.
    tolerance: float | None = None
    # The narrowest float type in which the graph computes.
    precision: str = "float64"
    # An operator test's own rtol and atol. Its expected values can have few digits.
    also_within: tuple[float, float] | None = None
    # Only its shape and dtype can be judged.
    is_random: bool = False

    def usual_tolerance(self, dtype: np.dtype[np.generic]) -> float:
        """Integers, and floats of eight bits or fewer, have none."""
        name = _REAL_PART.get(dtype.name, dtype.name)
        return max(TOLERANCES[name], TOLERANCES[self.precision]) if name in TOLERANCES else 0.0


@dataclass(frozen=True)
class UnorderedGroup:
    """Outputs that are compared together, because their order or their ties are free."""

    kind: str
    outputs: tuple[str, ...]
    scores: str | None = None
    axis: int | None = None


@dataclass(frozen=True)
class Criteria:
    """All that decides whether a model's outputs are right, besides the values expected."""

    names: tuple[str, ...]
    rules: dict[str, Rule]
    groups: tuple[UnorderedGroup, ...] = ()
    # For each `top-k` group whose TopK node was found, by its first output: the node's axis.
    top_k_axes: dict[str, int] = field(default_factory=dict)
    # Whether the values expected are the definition, as in ONNX's tests, and not onnxruntime's.
    is_definitive: bool = False
    inputs: tuple[str, ...] = ()
    # Whether values can decide an output's shape, so that rounding can too.
    has_loose_shapes: bool = False
    # The type in which the pipeline computes the model's float32, if it narrows that.
    narrowed_to: str | None = None
    # Whether the build uses CUDA's approximate instructions.
    has_fast_math: bool = False


def widened(tensor: Tensor) -> Tensor:
    with np.errstate(all="ignore"):
        return np.asarray(tensor, np.complex128 if tensor.dtype.kind == "c" else np.float64)


def is_text_tensor(tensor: Tensor) -> bool:
    return tensor.dtype.kind in "OUS"


def distances(actual: Tensor, reference: Tensor) -> Tensor:
    """How far each element is from its reference; infinitely far for a misplaced NaN or Inf."""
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
    """Zero for whatever is not a finite number."""
    if is_text_tensor(reference):
        return np.zeros(reference.shape)
    values = widened(reference)
    return np.where(np.isfinite(values), np.abs(values), 0.0)


def scale_of(reference: Tensor) -> Tensor:
    """What a tolerance and a recorded error are shares of: as a rule, the largest magnitude.

    Magnitudes that stand far above all the others, such as a mask of -1e9, are a scale only for
    themselves. Tolerances in manifests and errors in expectations were written by this measure.
    """
    magnitudes = magnitudes_of(reference)
    scale = magnitudes.max(initial=0.0)
    if scale >= _MASK:
        levels = np.unique(magnitudes[magnitudes > 0])
        gaps = (levels[1:] >= _MASK) & (levels[1:] / _MASK_GAP >= levels[:-1])
        if gaps.any():
            scale = levels[:-1][gaps][0]
    return np.asarray(np.maximum(magnitudes, scale))
