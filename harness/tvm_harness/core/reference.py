"""What the reference worker writes to a model's cache folder."""

from pathlib import Path

from tvm_harness.core.evidence import Unchecked
from tvm_harness.core.record import Record
from tvm_harness.wire.build_spec import Shapes

STORED_OUTPUTS = "the stored outputs"
# Stored outputs come from another machine. This is the rtol and atol of ONNX's own test runner.
STORED_SLACK = (1e-3, 1e-7)


def extra_set_name(number: int) -> str:
    """The first input set has the number 0."""
    return {1: "large values", 2: "other values"}.get(number, f"other values {number - 1}")


class InputSet(Record, frozen=True):
    inputs: Path
    # The model's outputs, followed by the input of each TopK in `top_k_axes`.
    expected: Path
    # Empty for the first set of generated inputs.
    name: str = ""
    shapes: dict[str, tuple[int, ...]] = {}
    # The value of each symbolic size.
    dims: dict[str, int] = {}
    # Whether it is an extra generated set, and whether a slow model may skip it.
    is_added: bool = False
    is_optional: bool = False

    @property
    def mention(self) -> str:
        what = f"generated inputs ({self.name})" if self.is_added else f"inputs of {self.name}"
        return f"with the {what}"

    @staticmethod
    def in_folder(folder: Path, index: int) -> "InputSet":
        return InputSet(folder / f"inputs-{index}.tensors", folder / f"outputs-{index}.tensors")


class Reference(Record, frozen=True):
    # The name of each input set, the real shapes of its tensors, and its symbolic sizes.
    input_sets: tuple[tuple[str, dict[str, tuple[int, ...]], dict[str, int]], ...]
    declared: Shapes
    # The inputs that were generated for the first set, and the seconds that the set took to run.
    generated: tuple[str, ...]
    seconds: float
    # The options that would bind the sizes that were guessed.
    shape_options: tuple[str, ...] = ()
    guessed: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    # The axis of each `top-k` comparator's TopK node, keyed by the comparator's first output.
    top_k_axes: dict[str, int] = {}
    random_outputs: tuple[str, ...] = ()
    # The reference that was used instead, if onnxruntime could not run the model.
    stand_in: str | None = None


class ExtraInputs(Record, frozen=True):
    # The name of each input set that was added, and whether it is optional.
    input_sets: tuple[tuple[str, bool], ...] = ()
    unchecked: tuple[Unchecked, ...] = ()
    # If a time limit cut the work short, it is cached for this run only.
    was_cut_short: bool = False
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
