"""Decides which cases this process runs, and what it needs to know about the whole run."""

from collections.abc import Iterable, Sequence

from tvm_harness.core.case import Case
from tvm_harness.core.record import Record
from tvm_harness.core.run import ProjectCase, Shard
from tvm_harness.matrix.config import Config
from tvm_harness.matrix.sharding import take_shard
from tvm_harness.store.durations import durations
from tvm_harness.suites.suite import Suite


class PlannedCase(Record, frozen=True):
    suite: Suite
    case: Case
    # Under pytest: the test's id, and its file.
    test: str | None = None
    test_file: str | None = None
    needs_device: bool = True
    # Whether to try workarounds if it fails to build.
    wants_hint: bool = True

    @property
    def name(self) -> str:
        return self.test or self.case.id

    def as_project_case(self) -> ProjectCase:
        case, place = self.case, (self.case.device.name, self.case.target.label)
        return ProjectCase(
            self.name, self.suite.name, case.id, case.model.key, case.level.name, place
        )


class Plan(Record, frozen=True):
    """This shard's part of a run."""

    cases: Sequence[PlannedCase]
    # Its share of the tests that take no case.
    other_tests: Sequence[str] = ()
    shard: Shard | None = None
    # How many cases the whole run times, over all of its shards.
    timed_cases: int = 1


def plan_run(config: Config, cases: Sequence[PlannedCase], other_tests: Iterable[str] = ()) -> Plan:
    timed, others = sum(each.suite.is_timed for each in cases) or 1, list(other_tests)
    if not config.options.shard:
        return Plan(cases, others, None, timed)
    tests = {each.name: each.case.id for each in cases} | {test: test for test in others}
    mine, shard = take_shard(config.options.shard, tests, durations(config.results))
    return Plan(
        [c for c in cases if c.name in mine], [t for t in others if t in mine], shard, timed
    )
