"""What `upgrade` found between two TVMs."""

from typing import Literal

from tvm_harness.core.evidence import Unchecked
from tvm_harness.core.record import Record
from tvm_harness.core.result import Outcome

UNDECIDED_TIMING = "the timing is undecided"


class Divergence(Record, frozen=True):
    """The first stage after which the two versions' IR differs, and stays different."""

    # None if the stage cannot be determined.
    stage: str | None
    reason: str
    only_before: tuple[str, ...] = ()
    only_after: tuple[str, ...] = ()


class Difference(Record, frozen=True):
    id: str
    suite: str
    model: str
    opt_level: int | str
    before: Outcome
    after: Outcome
    # Cases that have the same cause have the same value here.
    cause: str
    message: str = ""
    # For a case that broke. Each cause is triaged once, in its first case.
    at_fault: str | None = None
    reduced_nodes: tuple[str, ...] = ()
    ran_out_of_time: bool = False
    reduced_model: str | None = None
    reproducer: str | None = None
    divergence: Divergence | None = None
    untraced: str | None = None
    # For a case that got slower or costlier: the command that shows it again.
    repeat: str | None = None


class Upgrade(Record, frozen=True, kw_only=True):
    verdict: Literal["safe", "unsafe", "unverified"]
    # The versions in each environment.
    before: dict[str, str]
    after: dict[str, str]
    broke: tuple[Difference, ...] = ()
    fixed: tuple[Difference, ...] = ()
    slower: tuple[Difference, ...] = ()
    # It needs more memory to run, or much more time or memory to compile.
    costlier: tuple[Difference, ...] = ()
    faster: tuple[Difference, ...] = ()
    # For example, more kernels in the same time. Notes do not affect the verdict.
    notes: tuple[Difference, ...] = ()
    not_compared: tuple[Difference, ...] = ()
    unchecked: tuple[Unchecked, ...] = ()
    pass_under_both: int = 0
    fail_under_both: int = 0
