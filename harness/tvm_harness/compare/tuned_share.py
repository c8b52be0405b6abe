"""Reports how much of a build's time is in kernels with no tuning record, or no schedule."""

from collections.abc import Mapping, Sequence

from tvm_harness.core.record import Record
from tvm_harness.core.result import Failure, Outcome
from tvm_harness.core.tuning_records import TunedKernel
from tvm_harness.wire.words import plural, some_of

_MAX_NAMED = 6


class TunedCoverage(Record, frozen=True):
    kernels: tuple[TunedKernel, ...]
    text: str
    failure: Failure | None

    @property
    def is_whole(self) -> bool:
        return all(kernel.has_record for kernel in self.kernels)


def tuned_coverage(
    used: Mapping[str, bool], seconds: Mapping[str, float], least: float
) -> TunedCoverage:
    """`seconds` has the kernels that a run called. It is empty if no run was timed."""
    total = sum(seconds.get(name, 0) for name in used)
    is_known = total > 0
    kernels = [
        TunedKernel(name, has_record, seconds.get(name, 0) / total if is_known else None)
        for name, has_record in used.items()
    ]
    kernels.sort(key=lambda kernel: -(kernel.share or 0))
    share = sum(kernel.share or 0 for kernel in kernels if kernel.has_record)
    rest = [k.name + (f" ({k.share:.0%})" if is_known else "") for k in kernels if not k.has_record]
    text = f"{sum(used.values())} of {len(used)} kernels used a tuning record"
    if is_known:
        text += f" ({share:.0%} of the run time)"
    if rest:
        text += f"; fell back: {', '.join(rest[:_MAX_NAMED])}"
        text += ", ..." if len(rest) > _MAX_NAMED else ""
    failure = None
    if rest and share < least:
        message = f"{text}\nthe manifest requires {least:.0%} (tuning.min-share)"
        failure = Failure(Outcome.TUNING_ERROR, "tune", message, "tune | too little is tuned")
    return TunedCoverage(tuple(kernels), text, failure)


def unscheduled_share(
    names: Sequence[str], seconds: Mapping[str, float], has_fallback: bool = False
) -> tuple[float | None, str]:
    """The share is unknown if `seconds` is empty. With a fallback, TVM schedules those kernels."""
    if not names:
        return 0.0, "every kernel has a schedule, so 0% of the time is in unscheduled kernels"
    listed = some_of(sorted(names, key=lambda name: -seconds.get(name, 0)), _MAX_NAMED)
    count = plural(len(names), "unscheduled kernel")
    if has_fallback:
        count = f"{plural(len(names), 'kernel')} that fell back to DLight"
    if not any(seconds.values()):
        return None, f"an unknown share of the time is in {count}: {listed}"
    share = sum(seconds.get(name, 0) for name in names) / sum(seconds.values())
    return share, f"{share:.0%} of the time is in {count}: {listed}"
