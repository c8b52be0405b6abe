"""Finds the stage at which two TVM releases start to differ on one model."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from tvm_harness.core.upgrade import Divergence
from tvm_harness.triage.stages import RelaxCall, Stage

_MAX_CALLS = 6


def divergence_of(before: Sequence[Stage], after: Sequence[Stage]) -> Divergence:
    """`before` is the passing build. A difference that a later pass undoes is ignored."""
    if not after:
        return Divergence("the importer", "only the later importer stops on this model")
    first: Divergence | None = None
    for old, new in zip(before, after, strict=False):
        if old.name != new.name:
            return first or Divergence(None, f"one runs {old.name} where the other runs {new.name}")
        gone, come = _unshared(old.calls, new.calls)
        reason = "the calls differ from here on"
        first = first or Divergence(old.name, reason, gone, come) if gone or come else None
    if first is None and len(after) < len(before):
        return Divergence(
            before[len(after)].name, "it receives the same calls, but fails only in the later TVM"
        )
    return first or Divergence(
        None, "the calls are the same after every pass, which leaves kernels, lowering and runtime"
    )


def _unshared(
    old: Sequence[RelaxCall], new: Sequence[RelaxCall]
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The calls that only one side has. An attribute that only one release defines is ignored."""
    names: list[dict[str, set[str]]] = [defaultdict(set), defaultdict(set)]
    for known, calls in zip(names, (old, new), strict=True):
        for call in calls:
            known[call.operator].update(call.settings)

    def in_words(call: RelaxCall) -> str:
        shared = names[0][call.operator] & names[1][call.operator]
        return "; ".join(
            [call.text, *(f"{n}={v}" for n, v in call.settings.items() if n in shared)]
        )

    was, now = Counter(map(in_words, old)), Counter(map(in_words, new))
    return tuple(was - now)[:_MAX_CALLS], tuple(now - was)[:_MAX_CALLS]
