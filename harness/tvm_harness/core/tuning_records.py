"""What a tuning run tried, and how much of it a build used."""

from typing import Literal

from tvm_harness.core.record import Record

# The level whose kernels the random and evolutionary searches tune.
SAMPLED_LEVEL = "2"

TrialFault = Literal["build", "upload", "load", "run", "timeout", "tuner", "wrong outputs"]


class TuningTrial(Record, frozen=True):
    workload: str
    # A structural hash of the scheduled kernel; empty if the tuner gave none.
    schedule: str
    seconds: float | None = None
    cause: TrialFault | None = None
    message: str = ""
    # For the guided search: how it differs from the computed schedule, whether it beat the best
    # before it, and the model that tried it, if that was another one.
    choices: dict[str, int | bool] | None = None
    has_won: bool = False
    reused_from: str | None = None


class TaskReport(Record, frozen=True):
    name: str
    weight: int
    trials: int
    valid: int
    best_seconds: float | None
    # For each cause: the number of failed trials, and the message of the first.
    failures: dict[TrialFault, tuple[int, str]]
    # Whether the tuner had no further candidate to give.
    exhausted: bool


class TuningInfo(Record, frozen=True, kw_only=True):
    """The file `tuning.json`, which is stored beside MetaSchedule's two files."""

    format: int = 1
    model: str
    target: str
    device: str
    tvm: str
    # The tasks that have a valid record.
    tuned: tuple[str, ...] = ()
    # The level whose kernels the latest run tuned.
    level: str = SAMPLED_LEVEL
    # A hash of the target, the hardware and TVM. Trials are reused only if it is the same.
    conditions: str = ""
    # The values of the model's symbolic sizes in its trials.
    dims: dict[str, int] = {}


class TunedKernel(Record, frozen=True):
    name: str
    has_record: bool
    # Its fraction of the time in kernels. None if the build was not run.
    share: float | None = None
