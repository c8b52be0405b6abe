"""The result of a case."""

from enum import StrEnum

from msgspec.structs import force_setattr, replace

from tvm_harness.core.case import level_label
from tvm_harness.core.evidence import Unchecked
from tvm_harness.core.measurement import Measurement
from tvm_harness.core.record import Record, TomlRecord
from tvm_harness.core.tuning_records import TunedKernel
from tvm_harness.wire.backends import BACKENDS
from tvm_harness.wire.error_map import ErrorMap
from tvm_harness.wire.words import shortened
from tvm_harness.wire.worker_errors import Cause

DEFAULT_SUITE = "accuracy"
_BUILD_STAGES = ("import", "passes", "lowering", "codegen", "export")
_MAX_FURTHER = 3
MAX_MESSAGE_LENGTH = 4000


class Outcome(StrEnum):
    """What happened."""

    PASS = "pass"
    IMPORT_ERROR = "import-error"
    COMPILE_ERROR = "compile-error"
    RUN_ERROR = "run-error"
    CRASH = "crash"
    TIMEOUT = "timeout"
    WRONG_SHAPE = "wrong-shape"
    WRONG_DTYPE = "wrong-dtype"
    WRONG_VALUES = "wrong-values"
    NONDETERMINISTIC = "nondeterministic"
    TUNING_ERROR = "tuning-error"
    NO_REFERENCE = "no-reference"
    DEVICE_ERROR = "device-error"
    COMPILED = "compiled"
    BAD_INPUT = "bad-input"
    UNAVAILABLE = "unavailable"
    UNSUPPORTED = "unsupported"

    @property
    def is_wrong_answer(self) -> bool:
        return self.startswith("wrong-") or self is Outcome.NONDETERMINISTIC

    @property
    def is_defect(self) -> bool:
        """Whether TVM is at fault. Only these outcomes can be expected."""
        raised = self in (Outcome.IMPORT_ERROR, Outcome.COMPILE_ERROR, Outcome.RUN_ERROR)
        return (
            raised
            or self.is_wrong_answer
            or self in (Outcome.CRASH, Outcome.TIMEOUT, Outcome.TUNING_ERROR)
        )

    @property
    def is_tested(self) -> bool:
        return self is Outcome.PASS or self.is_defect


class Status(StrEnum):
    """What the outcome means, given what was expected."""

    OK = "ok"
    KNOWN = "known-failure"
    SKIPPED = "skipped"
    NEW = "new-failure"
    DIFFERENT = "different-failure"
    UNEXPECTED_PASS = "unexpected-pass"
    REGRESSED = "regressed"
    ERROR = "error"

    @property
    def fails(self) -> bool:
        return self not in (Status.OK, Status.KNOWN, Status.SKIPPED)


class WrongOutput(TomlRecord, frozen=True, omit_defaults=True):
    """One wrong output. A field that is None is unknown, or may vary."""

    # For any input set but the first, it is followed by ` @ ` and the set's name.
    name: str
    # The actual shape or dtype if that is wrong, or else the largest difference, as in `Failure`.
    shape: str | None = None
    dtype: str | None = None
    error: float | None = None
    # Whether it has no more NaN or infinite elements than the reference.
    finite: bool | None = None
    # How many of its elements exceed their allowance.
    elements: int | None = None


class Failure(Record, frozen=True, omit_defaults=True):
    outcome: Outcome
    stage: str
    message: str
    signature: str = ""
    pass_name: str | None = None
    operator: str | None = None
    node: str | None = None
    # For wrong values: the largest difference, relative to the output's scale.
    error: float | None = None
    hint: str | None = None
    outputs: tuple[WrongOutput, ...] = ()
    # For wrong values: error maps of the worst outputs.
    pictures: tuple[ErrorMap, ...] = ()
    # The input set or the sizes that show it. It is empty for a model's first input set.
    input_set: str = ""
    # Whether it is a bug in the harness itself.
    is_internal: bool = False
    # If TVM raised it: the `FILE:LINE` in TVM, and the traceback. A stored run has that in its log.
    source: str | None = None
    traceback: str = ""

    def __post_init__(self) -> None:
        if len(self.message) > MAX_MESSAGE_LENGTH:
            force_setattr(self, "message", shortened(self.message, MAX_MESSAGE_LENGTH))

    def at(self, where: str) -> "Failure":
        """Name the input set or the sizes, to tell it from the case's other failures."""
        outputs = tuple(replace(o, name=f"{o.name} @ {where}") for o in self.outputs)
        input_set = " @ ".join(filter(None, (self.input_set, where)))
        return replace(self, outputs=outputs, input_set=input_set)

    @property
    def is_in_build(self) -> bool:
        """Whether a compile-only run would have this failure too."""
        return self.outcome.is_defect and self.stage in _BUILD_STAGES

    @property
    def first_line(self) -> str:
        return self.message.partition("\n")[0]


class BuildInfo(Record, frozen=True, omit_defaults=True):
    # A structural hash of the lowered module: equal hashes mean the same program.
    program: str
    kernels: int
    changed_by: tuple[str, ...]
    compile_seconds: float
    library_bytes: int
    peak_memory: int
    # The functions that the runtime must provide for this library.
    needs: tuple[str, ...] = ()
    # At the level `tuned`: for each kernel, whether it used a record.
    tuned: dict[str, bool] = {}
    # If it is cached, the time and the memory are those of the original compilation.
    cached: bool = False
    # Whether it has loops that run on several CPU threads.
    is_parallel: bool = False
    # At a level that computes schedules: the kernels that got none. On a GPU, they get DLight's.
    unscheduled: tuple[str, ...] | None = None
    # For a target with cuDNN or cuBLAS: the layers that those compute.
    offloaded: tuple[str, ...] | None = None
    # At a level that asks for CUDA graphs: whether it has any.
    has_graphs: bool | None = None


class Conditions(Record, frozen=True, omit_defaults=True):
    """What could change a case's result, besides the run's versions and machine."""

    # These four are hashes.
    model: str
    inputs: str
    tolerances: str
    pipeline: str
    threads: str
    # A remote device's fingerprint, if the case was timed on it.
    device: str = ""
    # Older runs lack the rest. The target is a hash, and only a timed case has a threshold.
    target: str = ""
    case_timeout: str = ""
    memory_limit: str = ""
    threshold: str = ""


class CaseResult(Record, frozen=True, kw_only=True):
    id: str
    suite: str
    model: str
    model_key: str
    target: str
    target_kind: str
    opt_level: int | str
    device: str = "local"
    # Whether the device is an emulator.
    emulated: bool = False
    # The CUDA architecture that it was built for, such as sm_90.
    arch: str = ""
    sizes: str = ""
    prepare: str | None = None
    outcome: Outcome
    status: Status
    failure: Failure | None = None
    # What else went wrong, such as on other input sets or at other sizes.
    further_failures: tuple[Failure, ...] = ()
    # How the outcome relates to its expectation, in words.
    news: str | None = None
    # Whether `--update-expectations` accepted it in this run. None if it could not have.
    accepted: bool | None = None
    # The suite whose expectations apply, if this suite only repeated that suite's failure.
    judged_as: str | None = None
    retries: tuple[str, ...] = ()
    error: float | None = None
    # The reference that was used instead, if onnxruntime could not run the model.
    reference: str | None = None
    build: BuildInfo | None = None
    measurement: Measurement | None = None
    tuned_kernels: tuple[TunedKernel, ...] = ()
    # The share of the time that is in kernels with no schedule, at a level that computes them.
    unscheduled_share: float | None = None
    # The conformance suite: the operator under test.
    operator: str | None = None
    # The shape suite: the passes that changed the module, and how many of the tensors that depend
    # on an input had a type that could be checked.
    changed_by: tuple[str, ...] = ()
    tensors: int | None = None
    tensors_matched: int | None = None
    sizes_tried: tuple[str, ...] = ()
    # The generated input sets that were skipped because the model is slow.
    input_sets_left_out: tuple[str, ...] = ()
    # Everything about this case that was not checked, including those input sets.
    unchecked: tuple[Unchecked, ...] = ()
    # For a build with parallel loops: the most threads with which it was run.
    threads: int | None = None
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    tvm_version: str = ""
    # Old runs lack them.
    conditions: Conditions | None = None
    seconds: float = 0.0
    test: str | None = None
    log: str | None = None
    repeat: str | None = None
    shrink: str | None = None

    @property
    def title(self) -> str:
        """A name that is unique within a run."""
        return self.id if self.suite == DEFAULT_SUITE else f"{self.id} ({self.suite})"

    @property
    def is_of_emulated_gpu(self) -> bool:
        return self.emulated and BACKENDS[self.target_kind].emulator is not None

    @property
    def wrong_outputs(self) -> tuple[WrongOutput, ...]:
        return tuple(output for failure in self.failures for output in failure.outputs)

    @property
    def failures(self) -> tuple[Failure, ...]:
        return (self.failure, *self.further_failures) if self.failure else ()

    @property
    def is_unjudged(self) -> bool:
        """Whether the outputs could not be checked at all. The user must accept that explicitly."""
        is_beyond_us = self.outcome is Outcome.UNSUPPORTED and self.suite == DEFAULT_SUITE
        return is_beyond_us or self.outcome is Outcome.NO_REFERENCE

    @property
    def can_be_expected(self) -> bool:
        return self.outcome.is_tested or self.outcome is Outcome.COMPILED or self.is_unjudged

    @property
    def level_label(self) -> str:
        return level_label(self.opt_level)

    @property
    def headline(self) -> str:
        """The outcome, and where it happened."""
        failure = self.failure
        if self.measurement is not None and self.status is Status.REGRESSED:
            return "regressed"
        if self.measurement is not None and self.measurement.verdict.is_unsettled:
            return f"{self.outcome}, and its timing is {self.measurement.verdict}"
        if failure is None or not self.outcome.is_defect or failure.stage == "compare":
            return str(self.outcome)
        if failure.pass_name and self.outcome in (Outcome.CRASH, Outcome.TIMEOUT):
            return f"{self.outcome} in {failure.pass_name} (stage {failure.stage})"
        if self.outcome is Outcome.IMPORT_ERROR:
            return f"{self.outcome} at {failure.node}" if failure.node else str(self.outcome)
        return f"{self.outcome} in {failure.pass_name or 'stage ' + failure.stage}"

    @property
    def explanation(self) -> list[str]:
        lines = self.failure.message.splitlines() if self.failure else []
        further = {f.signature: f for f in self.further_failures}
        further.pop(self.failure.signature if self.failure else "", None)
        lines += [f"then {f.outcome}: {f.first_line}" for f in further.values()][:_MAX_FURTHER]
        lines += self.measurement.explanation if self.measurement else []
        return [*lines, self.news] if self.news else lines

    @property
    def summary(self) -> str:
        """The result in one line."""
        if self.failure is None:
            return "; ".join(
                self.explanation[:1]
                if self.status is not Status.UNEXPECTED_PASS
                else [str(self.news)]
            )
        return f"{self.headline}: {self.explanation[0] if self.explanation else ''}"

    def describe(self, remark: str = "") -> str:
        """The full description: what failed, where, why, and which commands to run next."""
        lines = self.explanation
        hint = self.failure.hint if self.failure else None
        labelled = {"try": hint, "log": self.log, "repeat": self.repeat, "shrink": self.shrink}
        lines += [f"{label:<7} {text}" for label, text in labelled.items() if text]
        return "\n  ".join([f"{self.id}: {self.headline}{remark}", *lines])

    def assert_ok(self) -> None:
        """Raise unless the case passed. pytest shows a known failure as xfail, and a skip as a
        skip.
        """
        __tracebackhide__ = True
        if self.status is not Status.OK:
            raise CaseFailed(self)


class CaseFailed(AssertionError):
    def __init__(self, result: CaseResult) -> None:
        super().__init__(result.describe())
        self.result = result


class FailureError(Exception):
    """Raised inside a step by code that knows the whole failure. The step returns it as a value."""

    def __init__(self, failure: Failure, cause: Cause | None = None) -> None:
        super().__init__(failure.message)
        self.failure = failure
        self.cause = cause
