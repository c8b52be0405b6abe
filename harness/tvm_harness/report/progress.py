"""Counts a run's finished tests, and estimates the time that is left."""

from collections.abc import Mapping, Set

from tvm_harness.core.units import format_duration

# The pace of less work than this says little.
_LEAST_SHARE = 0.05
# It is used until a few cases have been timed.
_USUAL_TIMING_SECONDS, _TIMINGS_FOR_A_PACE = 0.5, 3


class RunProgress:
    """Checks and timings have their own paces, since only the checks use all the cores."""

    def __init__(self, seconds: Mapping[str, float], timed: Set[str], started: float = 0) -> None:
        """`seconds` has what each test's check is expected to take. Only the ratios matter."""
        self.count = len(seconds)
        self._unchecked, self._unfinished = dict(seconds), set(seconds)
        self._expected = sum(seconds.values())
        self._timed = timed
        self._started = self._last_check = started
        # The timings that have ended since the last check, and when the last one did.
        self._timings, self._last_timing = 0, started

    def note_checked(self, test: str, now: float) -> None:
        if self._unchecked.pop(test, None):
            self._last_check, self._timings = now, 0

    def note_finished(self, test: str, now: float) -> None:
        if test in self._unfinished and test in self._timed:
            self._timings, self._last_timing = self._timings + 1, now
        self.note_checked(test, now)
        self._unfinished.discard(test)

    def describe(self, now: float) -> str:
        done = f"{self.count - len(self._unfinished)} of {self.count} tests"
        text = f"{done} in {format_duration(round(now - self._started))}"
        left = self._seconds_left(now)
        return (
            text if left is None else f"{text}, about {format_duration(max(round(left), 1))} left"
        )

    def _seconds_left(self, now: float) -> float | None:
        unchecked = sum(self._unchecked.values())
        checked = self._expected - unchecked
        if checked <= _LEAST_SHARE * self._expected:
            return None
        each_timing = _USUAL_TIMING_SECONDS
        if self._timings >= _TIMINGS_FOR_A_PACE:
            each_timing = (self._last_timing - self._last_check) / self._timings
        checks = unchecked / checked * (now - self._started)
        left = checks + each_timing * len(self._unfinished & self._timed)
        return left or None
