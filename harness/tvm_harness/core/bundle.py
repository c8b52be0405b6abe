"""A bundle's index, and what its runner writes for each case."""

from typing import Literal

from tvm_harness.core.model import Comparator
from tvm_harness.core.record import Record
from tvm_harness.core.result import CaseResult
from tvm_harness.wire.arithmetic import Arithmetic


class BundledOutput(Record, frozen=True):
    name: str
    tolerance: float | None
    precision: str
    also_within: tuple[float, float] | None = None
    is_random: bool = False
    # Only in format 1: the longest chain of quantisers that leads to this output.
    quantisers: int = 0


class BundledCase(Record, frozen=True):
    """Paths are relative to the bundle. A case with no library failed to build."""

    result: CaseResult
    folder: str
    log: str | None = None
    library: str | None = None
    kind: str = ""
    inputs: tuple[str, ...] = ()
    references: tuple[str, ...] = ()
    outputs: tuple[BundledOutput, ...] = ()
    comparators: tuple[Comparator, ...] = ()
    top_k_axes: dict[str, int] = {}
    # The model's path and digest, for measuring allowances. In format 1 the path is outside the
    # bundle.
    model: tuple[str, str] | None = None
    input_set_names: tuple[str, ...] = ()
    # For each input set, as in `InputSet`.
    is_added: tuple[bool, ...] = ()
    is_optional: tuple[bool, ...] = ()
    # As in `Criteria`.
    input_names: tuple[str, ...] = ()
    has_loose_shapes: bool = False
    arithmetic: Arithmetic = Arithmetic()
    cpu_features: tuple[str, ...] = ()


class Bundle(Record, frozen=True, kw_only=True):
    format: int = 1
    seed: int
    versions: dict[str, str]
    case_timeout: float
    input_sets_budget: float = 0.0
    cases: tuple[BundledCase, ...]
    # The ids of the cases that were not packed because of an interruption.
    not_packed: tuple[str, ...] = ()


class BundleAnswer(Record, frozen=True):
    library: str
    stage: str
    ending: Literal["ran", "raised", "crash", "timeout", "unfinished"]
    text: str
    # The type of the exception that was raised.
    kind: str = ""
    # For each run: its input set, its output file, and the inputs that it overwrote. Format 1 does
    # not have this, and ran each set once.
    runs: tuple[tuple[int, str, tuple[int, ...]], ...] | None = None
    # For each run, as in `ModelRun`. Older runners do not write this.
    threads: tuple[int, ...] = ()
    # The input set that was started last.
    input_set: int = 0
