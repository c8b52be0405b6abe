"""A stored run."""

from datetime import UTC, datetime

from tvm_harness.core.assessment import Assessment
from tvm_harness.core.benchmark import Benchmark
from tvm_harness.core.hunt import Hunt
from tvm_harness.core.record import Record
from tvm_harness.core.result import CaseResult, Outcome
from tvm_harness.core.upgrade import Upgrade


def moment_of(text: str) -> datetime:
    moment = datetime.fromisoformat(text)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


class Shard(Record, frozen=True):
    index: int
    count: int
    # A digest of how the cases were split, which is the same in all the shards of a run.
    split: str
    # The id of the CI pipeline that started it, where there is one.
    pipeline: str | None = None


class ProjectCase(Record, frozen=True):
    """A case that `pytest suites/` would run."""

    test: str
    suite: str
    id: str
    model_key: str
    level: str
    place: tuple[str, str]


class Conclusion(Record, frozen=True):
    """What `triage` or `tune` found."""

    title: str
    headline: str
    text: str
    is_good: bool


class Run(Record, frozen=True, kw_only=True):
    format: int = 1
    id: str
    started: str
    command: str
    seed: int
    machine: dict[str, str]
    versions: dict[str, str] = {}
    # The folder of the package `tvm`, unless it is an installed one.
    tvm_folder: str | None = None
    compile_only: bool = False
    # For a run of pytest: whether it selected all the project's cases, over all of its shards.
    # None if that was not known, as when options changed the cases.
    is_whole: bool | None = None
    # False if the run was interrupted or killed.
    complete: bool = False
    # Why it could not start, if that is known.
    error: str | None = None
    seconds: float = 0.0
    warnings: tuple[str, ...] = ()
    shard: Shard | None = None
    merged: tuple[str, ...] = ()
    missing_shards: tuple[str, ...] = ()
    # The tests that were planned. A finished run keeps only those that did not run.
    planned: tuple[str, ...] = ()
    # Tests and files that failed in pytest for a reason that no result shows.
    other_failures: tuple[str, ...] = ()
    # A user's own tests that take a case and passed, but record no result.
    own_tests: tuple[str, ...] = ()
    cases: tuple[CaseResult, ...] = ()
    # The conclusions of `assess`, `bench`, `upgrade`, hunts and the other commands.
    assessments: tuple[Assessment, ...] = ()
    benchmark: Benchmark | None = None
    upgrade: Upgrade | None = None
    hunts: tuple[Hunt, ...] = ()
    conclusion: Conclusion | None = None

    def __post_init__(self) -> None:
        datetime.fromisoformat(self.started)

    @property
    def start(self) -> datetime:
        return moment_of(self.started)

    @property
    def is_of_the_suites(self) -> bool:
        """The other commands ignore expectations, so their runs are never the latest."""
        has_own_result = self.assessments or self.benchmark or self.upgrade or self.conclusion
        return not (has_own_result or self.command_name in ("assess", "bench", "upgrade", "hunt"))

    @property
    def command_name(self) -> str:
        """Such as `hunt`. It is empty for pytest."""
        program, _, rest = self.command.partition(" ")
        return rest.partition(" ")[0] if program == "tvm-harness" else ""

    @property
    def not_run(self) -> list[str]:
        ran = {case.test or case.id for case in self.cases}
        return [test for test in self.planned if test not in ran]

    @property
    def has_internal_errors(self) -> bool:
        return any(failure.is_internal for case in self.cases for failure in case.failures)

    @property
    def tested_nothing(self) -> bool:
        """Whether no case was tested. A hunt counts only if it was requested by name."""
        if not self.cases and (self.conclusion or any(hunt.was_named for hunt in self.hunts)):
            return False
        return not any(
            case.outcome.is_tested or (self.compile_only and case.outcome is Outcome.COMPILED)
            for case in self.cases
        )
