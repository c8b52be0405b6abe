"""Stores a digest beside each run, so that a year of runs can be read quickly."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

from msgspec.structs import replace

from tvm_harness.core.errors import HarnessError
from tvm_harness.core.record import Record, to_json
from tvm_harness.core.result import DEFAULT_SUITE, CaseResult, Conditions, Outcome
from tvm_harness.core.run import Run, Shard, moment_of
from tvm_harness.core.versions import tvm_name
from tvm_harness.failures.changes import CaseState
from tvm_harness.failures.gate_status import GateStatus
from tvm_harness.store import files, runs
from tvm_harness.store.durations import note_durations
from tvm_harness.store.runs import read_run, run_folders

# Format 1 has only outcomes and raw times. It is regenerated from its run when it is first read.
FORMAT = 2
# Shards that started further apart than this belong to different nights.
ONE_NIGHT = timedelta(hours=12)
_DIGEST = "digest.json"
_MAX_SUMMARY_LENGTH = 200


class ResultGroup(Record, frozen=True, omit_defaults=True):
    """Cases with the same outcome and status, identified by `key_of_result`."""

    standing: GateStatus
    outcome: Outcome
    cases: list[str]
    # For a failure: a digest of its origin, and one case's summary.
    origin: str = ""
    summary: str = ""
    # The input set that shows the failure, and the sets that were not run.
    input_set: str = ""
    left_out: tuple[str, ...] = ()

    @property
    def state(self) -> CaseState:
        return CaseState(self.outcome, self.standing, self.origin, self.input_set, self.left_out)


class Timings(Record, frozen=True, omit_defaults=True):
    """Cases that were compared with the same baseline by the same method, or with none."""

    baseline: str | None
    is_paired: bool
    # Whether this run is their baseline from now on.
    is_recorded: bool
    cases: list[str]
    # For each case: its ratio, then the two ends of the interval.
    ratios: list[float] = []


class Digest(Record, frozen=True, kw_only=True, omit_defaults=True):
    format: int
    run: str
    started: str
    tvm: str
    versions: dict[str, str] = {}
    machine: dict[str, str] = {}
    # Only runs of one kind are compared: see `_kind_of`.
    kind: str = ""
    shard: Shard | None = None
    merged: tuple[str, ...] = ()
    lots: list[ResultGroup] = []
    timings: list[Timings] = []
    # Only in format 1.
    outcomes: dict[Outcome, list[str]] = {}


class History(Record, frozen=True):
    # The comparable runs before this one, oldest first.
    digests: list[Digest] = []
    unreadable: list[str] = []
    results: Path | None = None


class _CaseConditions(Record, frozen=True):
    id: str
    suite: str
    model_key: str
    conditions: Conditions | None = None


class _RunConditions(Record, frozen=True):
    cases: list[_CaseConditions] = []


def key_of_result(result: CaseResult | _CaseConditions) -> str:
    """A file outside the zoo does not share the history of a zoo model with the same name."""
    return f"{result.suite} {result.id}" + (
        f" {result.model_key}" if "/" in result.model_key else ""
    )


def title_of_key(key: str) -> str:
    suite, _, name = key.partition(" ")
    return name if suite == DEFAULT_SUITE else f"{name} ({suite})"


def conditions_in(history: History, digest: Digest) -> dict[str, Conditions]:
    """They are read from the run itself, since only the runs around a change need them."""
    found = dict[str, Conditions]()
    for name in (digest.run, *digest.merged) if history.results else ():
        with contextlib.suppress(HarnessError):
            path = Path(str(history.results), "runs", name, "run.json")
            cases = files.read_json(path, _RunConditions, runs.FORMAT).cases
            found |= {key_of_result(case): case.conditions for case in cases if case.conditions}
    return found


def digest_of(run: Run) -> Digest:
    lots, timings = dict[object, ResultGroup](), dict[object, Timings]()
    for case in run.cases:
        key, measured = key_of_result(case), case.measurement
        if (end := replace(CaseState.of(case), result=None)) not in lots:
            summary = case.summary[:_MAX_SUMMARY_LENGTH] if end.origin else ""
            sets = (end.input_set, end.left_out)
            lots[end] = ResultGroup(end.gate_status, end.outcome, [], end.origin, summary, *sets)
        lots[end].cases.append(key)
        if measured and measured.verdict == "model-changed":
            continue  # its ratio is to another model
        if measured and (measured.ratio or measured.verdict == "recorded"):
            how = (measured.baseline, measured.method == "paired", measured.verdict == "recorded")
            alike = timings.setdefault(how, Timings(*how, [], []))
            alike.cases.append(key)
            ends = (
                (measured.ratio.value, measured.ratio.low, measured.ratio.high)
                if measured.ratio
                else ()
            )
            alike.ratios.extend(float(f"{end:.4g}") for end in ends)
    return Digest(
        format=FORMAT,
        run=run.id,
        started=run.started,
        tvm=tvm_name(run.versions),
        versions=run.versions | {"seed": str(run.seed)},
        machine=run.machine,
        kind=_kind_of(run),
        shard=run.shard,
        merged=run.merged,
        lots=list(lots.values()),
        timings=list(timings.values()),
    )


def remember(results: Path, run: Run) -> None:
    """Write the run's digest. Also write its durations, unless other shards may still read them."""
    files.write_file(results / "runs" / run.id / _DIGEST, to_json(digest_of(run)))
    if run.shard is None:
        note_durations(results, run)


def history_before(results: Path, run: Run) -> History:
    """Each night counts once, either as its shards or as their merged run."""
    history, own = History([], [], results), {run.id, *run.merged}
    for digest in () if _kind_of(run) == "apart" else _newest_first(results, history.unreadable):
        is_earlier = (moment_of(digest.started), digest.run) < (run.start, min(own))
        is_again = not own.isdisjoint((digest.run, *digest.merged))
        if is_again or not is_earlier or digest.kind != _kind_of(run) or not digest.lots:
            own.update(digest.merged if is_again else ())
            continue
        own.update(digest.merged)
        if history.digests and _are_one_night(later := history.digests[-1], digest):
            joined = {"lots": digest.lots + later.lots, "timings": digest.timings + later.timings}
            history.digests[-1] = replace(digest, merged=(later.run, *later.merged), **joined)
        else:
            history.digests.append(digest)
    history.digests.sort(key=lambda each: (moment_of(each.started), each.run))
    return history


def _kind_of(run: Run) -> str:
    """Runs of `assess`, `upgrade` or only a hunt have their own rules, and are not compared."""
    is_apart = not run.is_of_the_suites or (run.hunts and not run.cases)
    return "apart" if is_apart else ("compile-only" if run.compile_only else "")


def _are_one_night(later: Digest, earlier: Digest) -> bool:
    if not (later.shard and earlier.shard and later.shard.split == earlier.shard.split):
        return False
    theirs = {key for group in later.lots for key in group.cases}
    is_near = moment_of(later.started) - moment_of(earlier.started) <= ONE_NIGHT
    return is_near and all(theirs.isdisjoint(group.cases) for group in earlier.lots)


def _newest_first(results: Path, unreadable: list[str]) -> Iterator[Digest]:
    for folder in reversed(run_folders(results)):
        try:
            yield _read_digest(folder)
        except HarnessError as error:
            unreadable.append(str(error))


def _read_digest(folder: Path) -> Digest:
    stored = None
    with contextlib.suppress(HarnessError):
        stored = files.read_json(folder / _DIGEST, Digest, FORMAT)
    if stored and stored.format == FORMAT:
        return stored
    try:
        run = read_run(folder)
    except HarnessError:
        if stored is None:
            raise
        return _from_outcomes(stored)
    if stored and not run.cases:
        return _from_outcomes(stored)
    digest = digest_of(run)
    if stored:
        with contextlib.suppress(HarnessError):  # the folder may be another user's
            files.write_file(folder / _DIGEST, to_json(digest))
    return digest


def _from_outcomes(old: Digest) -> Digest:
    gate_statuses = defaultdict(lambda: GateStatus.SKIPPED, {Outcome.PASS: GateStatus.PASSED})
    lots = [
        ResultGroup(
            GateStatus.FAILED if outcome.is_defect else gate_statuses[outcome], outcome, cases
        )
        for outcome, cases in old.outcomes.items()
    ]
    return replace(old, versions={"tvm": old.tvm}, lots=lots)
