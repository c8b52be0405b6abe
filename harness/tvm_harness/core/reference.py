"""What the reference worker leaves in a model's folder."""

from pathlib import Path

from tvm_harness.core.record import Record
from tvm_harness.wire.build_spec import Shapes

STORED_OUTPUTS = "the stored outputs"
# Stored outputs come from another machine. This is the rtol and atol of ONNX's own test runner.
STORED_SLACK = (1e-3, 1e-7)


class InputSet(Record, frozen=True):
    inputs: Path
    # The model's outputs, then the tensor that each TopK of `top_k_axes` ranks.
    expected: Path
    # Empty for the first set of generated inputs.
    name: str = ""
    shapes: dict[str, tuple[int, ...]] = {}
    # The value of each symbolic size.
    dims: dict[str, int] = {}
    # Whether it was generated to look further, and whether a slow model may go without it.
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
    # The inputs for which the first set has no given value, and the seconds that it took to run.
    generated: tuple[str, ...]
    seconds: float
    # The options that would bind the sizes that were guessed.
    shape_options: tuple[str, ...] = ()
    guessed: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    # For each `top-k` comparator whose TopK node was found, by its first output: the node's axis.
    top_k_axes: dict[str, int] = {}
    random_outputs: tuple[str, ...] = ()
    # What gave the outputs, if onnxruntime could not.
    stand_in: str | None = None


class ExtraInputs(Record, frozen=True):
    # The name of each input set that was added, and whether it is optional.
    input_sets: tuple[tuple[str, bool], ...] = ()
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
