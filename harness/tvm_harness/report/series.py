"""Decides which earlier runs form the history of a run's cases. Every date, cause and comparison
comes from those runs alone.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from datetime import timedelta

from tvm_harness.core.record import Record
from tvm_harness.core.run import moment_of
from tvm_harness.store.history import COMPILE_ONLY, Digest

# A run with less than this share of another's cases is narrower than it.
_NEARLY_ALL = 0.9
# Regular runs that are at most this far from a run by hand have not been replaced by it.
_NEXT_NIGHT = timedelta(hours=36)
_SELECTING = {"--model", "--operator", "-k", "-m", "--lf", "--last-failed", "--deselect"}
_OVERRIDING = {
    *("--tvm-python", "--baseline-python", "--input-seed", "--tuning-db"),
    *("--case-timeout", "--memory-limit"),
}


class RunScope(Record, frozen=True):
    """How much a run tested, and how far its command is from a plain `pytest suites/`."""

    # How many of the cases in question it has.
    shared: int
    selects: bool
    # The options with which it overrides settings, and their values.
    overrides: frozenset[str]
    is_nightly: bool
    is_cut_short: bool

    @staticmethod
    def of(digest: Digest, shared: int) -> "RunScope":
        words = [word.strip("'") for word in digest.command.split()]
        options = [word.partition("=")[0] if word.startswith("--") else word[:2] for word in words]
        names_cases = words[:2] == ["tvm-harness", "check"] or "::" in digest.command
        selects = names_cases or not _SELECTING.isdisjoint(options)
        overrides = frozenset(
            word if "=" in word else f"{word}={following}"
            for option, word, following in zip(options, words, [*words[1:], ""], strict=False)
            if option in _OVERRIDING
        )
        return RunScope(shared, selects, overrides, "--nightly" in options, digest.is_cut_short)

    def is_aside_from(self, other: "RunScope") -> bool:
        """Whether it looks like a run by hand, if `other` is a regular one."""
        if self._is_narrower_than(other):
            return True
        is_less_plain = (self.selects, bool(self.overrides)) > (
            other.selects,
            bool(other.overrides),
        )
        return is_less_plain and not other._is_narrower_than(self)

    def _is_narrower_than(self, other: "RunScope") -> bool:
        # A project may run --nightly once a week, and the plain command every day.
        lacks_extras = other.is_nightly and not (self.is_nightly or self.selects)
        is_by_choice = not (self.is_cut_short or lacks_extras)
        return is_by_choice and self.shared < _NEARLY_ALL * other.shared


def series_before(shown: Digest, earlier: Sequence[Digest], keys: set[str]) -> list[Digest]:
    """The runs that have some of these cases, without the experiments. Oldest first.

    An experiment is aside from a run before it, and also from `shown` or from the next night.
    """
    runs, scopes = [], []
    for digest in earlier:
        shared = len(keys.intersection(digest.keys))
        if shared and (digest.kind != COMPILE_ONLY or shown.kind == COMPILE_ONLY):
            runs.append(digest)
            scopes.append(RunScope.of(digest, shared))
    own, starts = RunScope.of(shown, len(keys)), [moment_of(run.started) for run in runs]
    series, seen = [], set[RunScope]()
    for position, (run, scope) in enumerate(zip(runs, scopes, strict=True)):
        if scope.is_aside_from(own):
            is_experiment = any(map(scope.is_aside_from, seen))
        else:
            before = scopes[bisect_left(starts, starts[position] - _NEXT_NIGHT) : position]
            after = scopes[position + 1 : bisect_right(starts, starts[position] + _NEXT_NIGHT)]
            is_experiment = all(any(map(scope.is_aside_from, side)) for side in (before, after))
        # Nights that all override a setting in one way make another way an experiment too.
        if scope.overrides and own.overrides and scope.overrides != own.overrides:
            is_experiment |= any(each.overrides == own.overrides for each in seen)
        if not is_experiment:
            series.append(run)
            seen.add(scope)
    return series
