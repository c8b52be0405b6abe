"""What `assess` found for one model and one set of sizes."""

from typing import Literal

from msgspec import field
from msgspec.structs import replace

from tvm_harness.core.accuracy import OutputError
from tvm_harness.core.benchmark import BuildTimes
from tvm_harness.core.evidence import Unchecked
from tvm_harness.core.graph import LostShape
from tvm_harness.core.layers import Layer
from tvm_harness.core.measurement import PeerTime, Ratio
from tvm_harness.core.own_files import OwnFiles
from tvm_harness.core.record import Record
from tvm_harness.core.result import Outcome

INTERRUPTED = "it was interrupted"


class Blocker(Record, frozen=True):
    """One cause. `node` is the first of its `nodes`, and `message` is that node's error."""

    operator: str
    node: str
    outcome: Outcome
    message: str
    nodes: tuple[str, ...] = ()
    lost_shape: LostShape | None = None


class FailedMode(Record, frozen=True):
    """A `--prepare` mode in which the levels that were tried failed."""

    prepare: str | None
    outcome: Outcome
    headline: str
    message: str
    lost_shape: LostShape | None = None


class LevelTrial(BuildTimes, frozen=True, kw_only=True):
    outcome: Outcome
    # Why it failed, if it did.
    message: str = ""
    kernels: int | None = None
    # The lowest other level that compiled to the same program, if any.
    same_as: int | str | None = None
    ratio_to_fastest: Ratio | None = field(default=None, name="ratio")

    def with_times(self, times: BuildTimes) -> "LevelTrial":
        figures = {name: getattr(times, name) for name in BuildTimes.__struct_fields__}
        return replace(self, **figures | {"opt_level": self.opt_level})


class Advice(Record, frozen=True):
    text: str
    was_tried: bool


class Assessment(Record, frozen=True, kw_only=True):
    verdict: Literal["ready", "blocked", "unverified"]
    name: str
    target: str
    device: str
    # The value of each symbolic size, and whether any of them was guessed.
    dims: dict[str, int] = {}
    was_guessed: bool = False
    prepare: str | None = None
    failed_ways: tuple[FailedMode, ...] = ()
    blockers: tuple[Blocker, ...] = ()
    # Why there may be more blockers than are listed.
    unexamined: str | None = None
    unchecked: tuple[Unchecked, ...] = ()
    # What `ready` is limited to. If the sizes had to be fixed: what blocks the symbolic model.
    limits: tuple[str, ...] = ()
    symbolic_blockers: tuple[Blocker, ...] = ()
    opt_level: int | str | None = None
    levels: tuple[LevelTrial, ...] = ()
    untimed: str | None = None
    # The CPU threads of the times, and the same in words, which may also be "the GPU".
    threads: int | None = None
    processors: str = ""
    peers: tuple[PeerTime, ...] = ()
    onnxruntime_seconds: float | None = None
    # For the chosen level: the total seconds of each kernel, and its layers, slowest first.
    kernels: dict[str, float] = {}
    layers: tuple[Layer, ...] = ()
    advice: tuple[Advice, ...] = ()
    # What happened to `fast` and to tuning.
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    # By output, against onnxruntime and against the original model, and the inputs in words.
    errors: dict[str, OutputError] = {}
    errors_to_original: dict[str, OutputError] | None = None
    original: str | None = None
    samples: str = ""
    library: str | None = None
    loader: str | None = None
    # The languages whose loaders gave the right outputs.
    checked_loaders: tuple[str, ...] = ()
    model: str | None = None
    script: str | None = None
    manifest: str | None = None
    # The folder of the exported tuning records.
    records: str | None = None
    own_files: OwnFiles = OwnFiles()
