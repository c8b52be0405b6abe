"""Stores a digest beside each run, so that a year of runs can be read quickly."""

import contextlib
import itertools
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

# Format 1 has only outcomes and raw times, and format 2 lacks commands, models and libraries.
# They are regenerated from their runs when they are first read.
FORMAT = 3
# The kinds of run, besides the usual one. One that stands apart is in no history.
COMPILE_ONLY, _APART = "compile-only", "apart"
# Shards that started further apart than this belong to different nights.
ONE_NIGHT = timedelta(hours=12)
_DIGEST = "digest.json"
_MAX_SUMMARY_LENGTH, _LIBRARY_DIGITS = 200, 8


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
    # For a failure: whether the build failed, and the hash of the model.
    is_in_build: bool = False
    model: str = ""

    @property
    def state(self) -> CaseState:
        sets = (self.input_set, self.left_out)
        return CaseState(self.outcome, self.standing, self.origin, *sets, self.is_in_build)


class Timings(Record, frozen=True, omit_defaults=True):
    """Cases that were compared with the same baseline by the same method, or with none."""

    baseline: str | None
    is_paired: bool
    # Whether this run is their baseline from now on.
    is_recorded: bool
    cases: list[str]
    # For each case: its ratio, then the two ends of the interval.
    ratios: list[float] = []
    # For each case: a short hash of its library, or 0 if that is not known.
    libraries: list[int] = []


class Digest(Record, frozen=True, kw_only=True, omit_defaults=True):
    format: int
    run: str
    started: str
    tvm: str
    versions: dict[str, str] = {}
    machine: dict[str, str] = {}
    kind: str = ""
    command: str = ""
    # Whether it was interrupted, or lacks a shard.
    is_cut_short: bool = False
    shard: Shard | None = None
    merged: tuple[str, ...] = ()
    lots: list[ResultGroup] = []
    timings: list[Timings] = []
    # Only in format 1.
    outcomes: dict[Outcome, list[str]] = {}

    @property
    def keys(self) -> Iterator[str]:
        return itertools.chain.from_iterable(group.cases for group in self.lots)


class History(Record, frozen=True):
    # The runs of the suites and of `check` before this one, oldest first.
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
        state = replace(CaseState.of(case), result=None)
        model = case.conditions.model if case.conditions and state.origin else ""
        if (state, model) not in lots:
            lots[state, model] = ResultGroup(
                standing=state.gate_status,
                outcome=state.outcome,
                cases=[],
                origin=state.origin,
                summary=case.summary[:_MAX_SUMMARY_LENGTH] if state.origin else "",
                input_set=state.input_set,
                left_out=state.left_out,
                is_in_build=state.is_in_build,
                model=model,
            )
        lots[state, model].cases.append(key)
        if measured and measured.verdict == "model-changed":
            continue  # its ratio is to another model
        if measured and (measured.ratio or measured.verdict == "recorded"):
            how = (measured.baseline, measured.method == "paired", measured.verdict == "recorded")
            alike = timings.setdefault((how, not measured.ratio), Timings(*how, [], [], []))
            alike.cases.append(key)
            alike.libraries.append(int(measured.library[:_LIBRARY_DIGITS] or "0", 16))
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
        command=run.command,
        is_cut_short=not run.complete or bool(run.missing_shards),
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
    for digest in () if _kind_of(run) == _APART else _newest_first(results, history.unreadable):
        is_earlier = (moment_of(digest.started), digest.run) < (run.start, min(own))
        is_again = not own.isdisjoint((digest.run, *digest.merged))
        if is_again or not is_earlier or digest.kind == _APART or not digest.lots:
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
    """The runs of other commands than `check`, or of only a hunt, are not compared."""
    is_apart = not run.is_of_the_suites or (run.hunts and not run.cases)
    return _APART if is_apart else (COMPILE_ONLY if run.compile_only else "")


def _are_one_night(later: Digest, earlier: Digest) -> bool:
    if not (later.shard and earlier.shard and later.shard.split == earlier.shard.split):
        return False
    is_near = moment_of(later.started) - moment_of(earlier.started) <= ONE_NIGHT
    return is_near and set(later.keys).isdisjoint(earlier.keys)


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
        return _without_its_run(stored)
    if stored and not run.cases:
        return _without_its_run(stored)
    digest = digest_of(run)
    if stored:
        with contextlib.suppress(HarnessError):  # the folder may be another user's
            files.write_file(folder / _DIGEST, to_json(digest))
    return digest


def _without_its_run(old: Digest) -> Digest:
    """All that an earlier format says by itself."""
    if old.format > 1:
        only_builds = old.kind == COMPILE_ONLY
        lots = [replace(each, is_in_build=only_builds and bool(each.origin)) for each in old.lots]
        return replace(old, lots=lots)
    gate_statuses = defaultdict(lambda: GateStatus.SKIPPED, {Outcome.PASS: GateStatus.PASSED})
    lots = [
        ResultGroup(
            GateStatus.FAILED if outcome.is_defect else gate_statuses[outcome], outcome, cases
        )
        for outcome, cases in old.outcomes.items()
    ]
    return replace(old, versions={"tvm": old.tvm}, lots=lots)
