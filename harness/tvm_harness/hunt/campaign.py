"""Runs a hunt on one target and device: first the known defects, then generated graphs."""

import contextlib
import math
import random
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from msgspec.structs import replace

from tvm_harness.core.case import Case, place_of
from tvm_harness.core.evidence import Part, Unchecked
from tvm_harness.core.hunt import Hunt, ReportedDefect
from tvm_harness.core.record import key_of
from tvm_harness.core.settings import DEFAULT_LEVELS
from tvm_harness.failures.defects import Defect
from tvm_harness.hunt.aims import missed_aims
from tvm_harness.hunt.checker_pool import CheckerPool, open_checkers
from tvm_harness.hunt.defect_folders import copy_graph, has_folder, reported
from tvm_harness.hunt.defect_records import DefectRecords
from tvm_harness.hunt.diagnosis import OUT_OF_TIME, REASONS
from tvm_harness.hunt.feedback import Feedback
from tvm_harness.hunt.jobs import ListGeneratedOperators
from tvm_harness.hunt.journal import journal_of, resume
from tvm_harness.hunt.neighbours import hunt_neighbours, neighbours_each
from tvm_harness.hunt.options import HuntOptions, hunt_arguments, todays_seed
from tvm_harness.hunt.pass_order import PASSES
from tvm_harness.hunt.records import FailurePattern, GraphRecord
from tvm_harness.hunt.regressions import KnownDefectRun, assumed_pattern, level_for, rerun
from tvm_harness.hunt.search import GraphResult, GraphSearch
from tvm_harness.hunt.seed_graphs import SeedGraphs
from tvm_harness.hunt.stats import HuntStats
from tvm_harness.matrix.sharding import parse_shard
from tvm_harness.report.hunt import headline_of
from tvm_harness.standalone.pipeline_files import own_modules
from tvm_harness.steps.session import Session
from tvm_harness.store.cache import code_digest
from tvm_harness.store.files import shown
from tvm_harness.store.output_folders import OutputFolder
from tvm_harness.triage.bug_report import triage_folder
from tvm_harness.wire.backends import passes_for
from tvm_harness.wire.words import plural
from tvm_harness.workers.threads import as_finished, in_order

_FEEDBACK_INTERVAL, _MAX_LAG = 8, 1000
_SILENT_SECONDS, _MAX_DEVICE_REPORTS = 15, 10
# Extra time for diagnosing failures after the time limit. Diagnosing a hang can take minutes.
_GRACE_SECONDS = 20
# Known defects are rerun, and fixes are confirmed, only within these shares of the time limit.
_RERUN_SHARE, _CONFIRMING_SHARE = 0.25, 0.4


def run_campaign(
    session: Session,
    cases: Sequence[Case],
    seed_graphs: SeedGraphs,
    hunt_options: HuntOptions,
    say: Callable[[str], None],
) -> Hunt:
    """`cases` give the levels, all on one target and device."""
    with open_checkers(session, cases[0]) as checkers:
        hunting = _Campaign(session, checkers, cases, seed_graphs, hunt_options, say)
        try:
            hunting.rerun_known()
            hunting.confirm_fixes()
            hunting.search()
        except KeyboardInterrupt:
            return replace(hunting.result(), was_interrupted=True)
        hunting.finish()
        return replace(hunting.result(), was_kept=hunt_options.saves_defects)


def _feedback_size(position: int) -> int:
    """How many earlier graphs give feedback to the graph at this position.

    The number does not depend on timing, which keeps a hunt deterministic. It lags behind the
    position because the graphs in between may still be running.
    """
    count = max(position * 3 // 4 - _FEEDBACK_INTERVAL, position - _MAX_LAG, 0)
    return count - count % _FEEDBACK_INTERVAL


class _Campaign:
    def __init__(
        self,
        session: Session,
        checkers: CheckerPool,
        cases: Sequence[Case],
        seed_graphs: SeedGraphs,
        hunt_options: HuntOptions,
        say: Callable[[str], None],
    ) -> None:
        self._started = self._spoke = time.monotonic()
        self._session, self._checkers, self._options, self._say = (
            session,
            checkers,
            hunt_options,
            say,
        )
        self._case, levels = cases[0], [case.level for case in cases]
        config = session.config
        self._records = DefectRecords(session, self._case)
        self._journal = journal_of(config.results, self._key(cases, seed_graphs))
        self._earlier = resume(self._journal, partial(has_folder, session))
        if (seed := hunt_options.seed) is None:
            seed = self._earlier[0].seed if self._earlier else todays_seed()
        steps = (step for level in levels for step in level.passes)
        self._passes = passes_for(session.backend_of(self._case), steps)
        own_passes = list(dict.fromkeys(step.name for step in self._passes if step.code))
        self._search = GraphSearch(
            seed, levels, hunt_options.shuffles_passes, seed_graphs, hunt_options.aim, own_passes
        )
        self._stats = HuntStats(checkers.session, (d.name for d in self._records.entries))
        self._reruns: list[KnownDefectRun] = []
        # For each known defect whose model passes: the new defects of its neighbours.
        self._passing: dict[str, tuple[str, ...]] = {}
        self._feedback: dict[int, Feedback] = {}
        self._resumed = 0
        # The known defects for which the time was too short: to rerun, and to confirm a fix.
        self._assumed: set[str] = set()
        self._unconfirmed: list[str] = []
        self._warnings: list[str] = []

    def rerun_known(self) -> None:
        search, collector = self._search, self._stats.collector
        entries = self._records.entries
        due = [(d, level_for(d, search.levels, search.generates_levels)) for d in entries]
        due = [(defect, level) for defect, level in due if level is not None]
        if due:
            self._say(f"running the models of {plural(len(due), 'known defect')}")

        def one(place: int) -> KnownDefectRun | FailurePattern:
            defect, level = due[place]
            assert level is not None
            with self._checkers.one(f"known-{place}") as checker:
                if self._records.is_known(defect) and self._has_spent(_RERUN_SHARE):
                    return assumed_pattern(checker, self._records.file, defect)
                return rerun(checker, self._records.file, defect, level)

        # Those that would be news come first. The others take turns from one seed to the next.
        order = random.Random(search.seed).sample(range(len(due)), len(due))
        order.sort(key=lambda place: self._records.is_known(due[place][0]))
        done = {order[n]: each for n, each in as_finished(one, order, self._session.config.at_once)}
        for place, (defect, _) in enumerate(due):
            if isinstance(each := done[place], FailurePattern):
                collector.add([defect], [each])
                self._assumed.add(defect.name)
                continue
            self._reruns.append(each)
            if each.still_reproduces:
                collector.add([each.defect], [each.pattern])
                self._stats.sources[each.defect.name] = each.source
        for each in self._reruns:
            if not each.seen.failure or each.still_reproduces:
                continue
            with self._checkers.one(f"changed-{each.defect.name}") as checker:
                graph = GraphResult(each.defect.graph, each.generated, [each.seen], False, (), ())
                graph = search.explain_failures(checker, graph, collector.feedback())
                tried = self._stats.settle(graph, 0, each.defect.seed)
                collector.add(tried.defects, tried.patterns)

    def confirm_fixes(self) -> None:
        """A defect counts as fixed only by a hunt that could have met it."""
        passing = [each for each in self._reruns if each.seen.failure is None and each.seen.was_run]
        passing = [each for each in passing if self._records.can_be_fixed(each.defect)]
        count, at_once = neighbours_each(len(passing)), self._session.config.at_once
        for each in passing:
            if self._has_spent(_CONFIRMING_SHARE):
                self._unconfirmed.append(each.defect.name)
                continue
            self._say(f"{each.defect.name} passes; trying {count} of its neighbours")
            met = hunt_neighbours(self._checkers, self._search, self._stats, each, count, at_once)
            operators = set(each.defect.operators)
            related = (d for d in self._new() if d.name in met and operators & set(d.operators))
            self._passing[each.defect.name] = tuple(defect.name for defect in related)

    def search(self) -> None:
        index, count = parse_shard(self._session.config.options.shard or "1/1")
        stats, most = self._stats, self._options.graphs
        self._feedback[0] = stats.collector.feedback()
        for tried in self._earlier:
            if most is None or tried.number < most:
                self._count(tried)
        if self._earlier:
            self._resumed = stats.graphs
            self._started = time.monotonic() - self._earlier[-1].seconds
            self._say(f"resuming after the {plural(stats.graphs, 'graph')} of an interrupted hunt")
        position = stats.graphs

        def next_task() -> Callable[[], GraphResult] | None:
            nonlocal position
            number = position * count + index - 1
            # The first graph is always checked, so that no hunt ends with nothing tested.
            is_over = (most is not None and number >= most) or (position and self._has_spent(1))
            if is_over or (feedback := self._feedback.get(_feedback_size(position))) is None:
                return None
            position += 1
            return partial(self._graph, number, feedback)

        with contextlib.closing(in_order(next_task, self._session.config.at_once)) as graphs:
            for graph in graphs:
                tried = stats.settle(graph, self._spent, self._search.seed)
                if folder := self._options.graphs_folder:
                    name = f"graph-{self._search.seed}-{graph.number:05}"
                    copy_graph(graph.generated, OutputFolder(folder), name)
                tried = self._with_saved_graph(tried, graph)
                self._journal.append(tried)
                self._count(tried)
                self._tell(tried.defects)
                if any(traced.cause == OUT_OF_TIME for traced in graph.traced):
                    self._warnings.append(self._how_to_finish(graph))
                self._checkers.clear(str(graph.number))

    def finish(self) -> None:
        if self._options.saves_defects:
            plain = {r.defect.name: r.is_plain for r in self._reruns if r.is_plain is not None}
            self._records.save(self._new(), self._fixed(), plain)
        self._journal.remove()

    def result(self) -> Hunt:
        session, stats, search = self._session, self._stats, self._search
        # A user's function is reported under the names of the passes that it returns.
        passes = [step.name for step in self._passes if ":" not in step.name]
        passes += PASSES if search.shuffles_passes else ()
        passes += search.aim.passes
        generated_operators = session.onnx.ask(
            ListGeneratedOperators(session.tvm.installation.operators)
        )
        defects = stats.collector.defects.values()
        return Hunt(
            place="-".join(place_of(self._case.device.name, self._case.target.label)),
            seed=search.seed,
            shard=session.config.options.shard,
            graphs=stats.graphs,
            failed=stats.failed,
            from_models=stats.from_models,
            seconds=round(self._spent, 1),
            resumed=self._resumed,
            defects=tuple(
                self._reported(each) for each in defects if each.name not in self._assumed
            ),
            mended=tuple(defect.name for defect in self._fixed()),
            not_mended={name: found for name, found in self._passing.items() if found},
            options=hunt_arguments(
                session.config.options, self._options, self._case, self._own_levels()
            ),
            is_aimed=bool(search.aim.options),
            versions=session.versions,
            set_aside={reason: stats.met[reason] for reason in REASONS if stats.met[reason]},
            passes={name: stats.passes[name] for name in (*passes, *stats.passes)},
            operators=stats.operator_counts(generated_operators),
            warnings=(
                *self._checkers.tooling.warnings,
                *search.seed_graphs.warnings,
                *self._warnings,
                *stats.device_reports[:_MAX_DEVICE_REPORTS],
            ),
            unchecked=tuple(self._unchecked()),
        )

    def _own_levels(self) -> list[str]:
        stated = self._session.config.project.settings.opt_levels or DEFAULT_LEVELS
        names = [level.name for level in self._search.levels]
        is_usual = self._search.aim.passes or set(names) == set(map(str, stated))
        return [] if is_usual else [",".join(names)]

    def _unchecked(self) -> Iterator[Unchecked]:
        """A known defect that stops every graph would hide any new one."""
        stats, verb = self._stats, "built" if self._session.config.options.compile_only else "run"
        for level in self._search.levels if stats.graphs else ():
            if not stats.checked_at[level.name]:
                why = f"none of {plural(stats.graphs, 'graph')} could be {verb} at {level.label}"
                yield Unchecked(Part.LEVEL, level.label, why, is_needed=True)
        if stats.graphs:
            yield from missed_aims(self._search.aim, stats.graphs, stats.checked_with, stats.passes)
        if self._assumed:
            why = f"{plural(len(self._assumed), 'known defect')} could not be rerun in the time"
            yield Unchecked(Part.CASE, "known defects", why)
        for name in self._unconfirmed:
            why = f"{name} passes, but there was no time to confirm the fix"
            yield Unchecked(Part.CASE, name, why)
        if count := stats.met[OUT_OF_TIME]:
            why = f"the failures of {plural(count, 'graph')} were not diagnosed in time"
            yield Unchecked(Part.CASE, "graphs", why)

    @property
    def _spent(self) -> float:
        return time.monotonic() - self._started

    def _has_spent(self, share: float) -> bool:
        """Whether this share of the time limit has passed."""
        return self._spent > share * (self._options.seconds or math.inf)

    def _graph(self, number: int, feedback: Feedback) -> GraphResult:
        with self._checkers.one(str(number)) as checker:
            if self._options.seconds:
                checker.deadline = self._started + self._options.seconds + _GRACE_SECONDS
            return self._search.graph(checker, number, feedback)

    def _count(self, tried: GraphRecord) -> None:
        self._stats.count(tried)
        if (graphs := self._stats.graphs) % _FEEDBACK_INTERVAL == 0:
            needed = {n: each for n, each in self._feedback.items() if n >= _feedback_size(graphs)}
            self._feedback = needed | {graphs: self._stats.collector.feedback()}

    def _tell(self, found: Sequence[Defect]) -> None:
        for defect in found:
            headline = headline_of(reported(self._session, defect, is_known=False, met=1))
            self._say(f"graph {defect.graph}: new: {headline}")
        if found or time.monotonic() - self._spoke > _SILENT_SECONDS:
            self._spoke = time.monotonic()
            if not found:
                new = plural(len(self._new()), "new defect")
                self._say(f"{plural(self._stats.graphs, 'graph')}, {new}")

    def _save(self, graph: GraphResult) -> str:
        """Its number alone cannot regenerate it once more defects are known."""
        name = f"hunt-graph-{self._search.seed}-{graph.number}"
        return shown(copy_graph(graph.generated, triage_folder(self._session, name)))

    def _with_saved_graph(self, tried: GraphRecord, graph: GraphResult) -> GraphRecord:
        """An overrun or a race is only a warning, so no defect's folder has its graph."""
        if not tried.device_reports or len(self._stats.device_reports) >= _MAX_DEVICE_REPORTS:
            return tried
        report = f"{tried.device_reports[0]}; the graph is {self._save(graph)}"
        return replace(tried, device_reports=(report,))

    def _how_to_finish(self, graph: GraphResult) -> str:
        outcomes = dict.fromkeys(seen.failure.outcome for seen in graph.seen if seen.failure)
        failures = " and ".join(outcomes)
        return f"graph {graph.number} has an undiagnosed {failures}; triage {self._save(graph)}"

    def _new(self) -> list[Defect]:
        found = self._stats.collector.defects.values()
        return [defect for defect in found if not self._records.is_known(defect)]

    def _fixed(self) -> list[Defect]:
        return [d for d in self._records.entries if self._passing.get(d.name) == ()]

    def _reported(self, defect: Defect) -> ReportedDefect:
        is_known = self._records.is_known(defect)
        found = reported(self._session, defect, is_known, self._stats.met[defect.name])
        elsewhere = "" if is_known else self._records.known_elsewhere(defect)
        return replace(
            found, known_elsewhere=elsewhere, source=self._stats.sources.get(defect.name)
        )

    def _key(self, cases: Sequence[Case], seed_graphs: SeedGraphs) -> str:
        """A hash of everything that must be unchanged for an interrupted hunt to resume."""
        session, options = self._session, self._session.config.options
        return key_of(
            (
                self._options.seed,
                self._options.shuffles_passes,
                self._options.aim,
                options.shard,
                options.compile_only,
            ),
            (self._case.device.name, self._checkers.tooling.target, [case.level for case in cases]),
            [own_modules(session, case.level) for case in cases],
            [case.model.key for case in seed_graphs.cases],
            session.config.importer_of(self._case.model),
            (session.tvm.installation.identity, session.onnx.versions, code_digest()),
        )
