"""Runs a hunt on one target and device: the known defects first, then graph after graph."""

import contextlib
import time
from collections.abc import Callable, Sequence
from functools import partial
from importlib.metadata import version

from msgspec.structs import replace

from tvm_harness.core.case import Case, place_of
from tvm_harness.core.hunt import Defect, Hunt, Tried
from tvm_harness.matrix.sharding import parse_shard
from tvm_harness.processes.threads import as_finished, in_order
from tvm_harness.reference.graph_jobs import ListDrawable
from tvm_harness.report.hunt import headline_of
from tvm_harness.steps.session import Session
from tvm_harness.store.cache import key_of
from tvm_harness.store.defects import KnownDefects
from tvm_harness.store.files import shown
from tvm_harness.store.hunt_journal import HuntJournal
from tvm_harness.tools.hunt.folders import copy_graph, folder_of, reported
from tvm_harness.tools.hunt.judges import Judges, judges_for
from tvm_harness.tools.hunt.ledger import Ledger
from tvm_harness.tools.hunt.lessons import Lessons
from tvm_harness.tools.hunt.pieces import Pieces
from tvm_harness.tools.hunt.regressions import Rerun, level_for, rerun
from tvm_harness.tools.hunt.searching import Search, Searched
from tvm_harness.tools.hunt.shuffling import PASSES
from tvm_harness.tools.hunt.tracing import LATE, REASONS
from tvm_harness.tools.hunt.wishes import Wish, todays_seed
from tvm_harness.tools.scripts import own_modules
from tvm_harness.tools.triage.bug_report import MODEL, triage_folder
from tvm_harness.wire.words import plural

_LESSON_EVERY, _LONGEST_LAG = 8, 1000
_SILENT_SECONDS = 15
# Past the hunt's time, for the failures that are being traced. To trace a hang takes minutes.
_GRACE_SECONDS = 20


def hunt_at(
    session: Session, cases: Sequence[Case], pieces: Pieces, wish: Wish, say: Callable[[str], None]
) -> Hunt:
    """`cases` give the levels, all on one target and device."""
    with judges_for(session, cases[0]) as judges:
        hunting = _Hunting(session, judges, cases, pieces, wish, say)
        try:
            hunting.rerun_known()
            hunting.search()
        except KeyboardInterrupt:
            return replace(hunting.result(), was_interrupted=True)
        hunting.finish()
        return replace(hunting.result(), was_kept=wish.is_kept)


def _taught_by(position: int) -> int:
    """How many graphs the one at this position learns from.

    That depends on no timing, so neither does the hunt. The graphs between may still be under way.
    """
    count = max(position * 3 // 4 - _LESSON_EVERY, position - _LONGEST_LAG, 0)
    return count - count % _LESSON_EVERY


class _Hunting:
    def __init__(
        self,
        session: Session,
        judges: Judges,
        cases: Sequence[Case],
        pieces: Pieces,
        wish: Wish,
        say: Callable[[str], None],
    ) -> None:
        self._started = self._spoke = time.monotonic()
        self._session, self._judges, self._wish, self._say = session, judges, wish, say
        self._case, levels = cases[0], [case.level for case in cases]
        config = session.config
        self._known = KnownDefects(config.results)
        self._entries = self._known.read()
        self._journal = HuntJournal(config.results, self._key(cases, pieces))
        seed, self._earlier = self._journal.open(todays_seed() if wish.seed is None else wish.seed)
        self._search = Search(seed, levels, wish.is_shuffling, pieces)
        self._ledger = Ledger(judges.session, (defect.name for defect in self._entries))
        self._reruns: list[Rerun] = []
        self._lessons: dict[int, Lessons] = {}
        self._resumed = 0
        self._warnings: list[str] = []

    def rerun_known(self) -> None:
        search, learner = self._search, self._ledger.learner
        due = [(d, level_for(d, search.levels, search.is_shuffling)) for d in self._entries]
        due = [(defect, level) for defect, level in due if level is not None]
        if due:
            self._say(f"running the models of {plural(len(due), 'known defect')}")

        def one(place: int) -> Rerun:
            defect, level = due[place]
            assert level is not None
            with self._judges.one(f"known-{place}") as judge:
                return rerun(judge, self._known, defect, level)

        done = dict(as_finished(one, range(len(due)), self._session.config.at_once))
        self._reruns = [done[place] for place in range(len(due))]
        for each in (each for each in self._reruns if each.stands):
            learner.add([each.defect], [each.sign])
        for each in (each for each in self._reruns if each.seen.failure and not each.stands):
            with self._judges.one(f"changed-{each.defect.name}") as judge:
                graph = Searched(each.defect.graph, each.drawn, [each.seen], False, (), ())
                graph = search.sort_out(judge, graph, learner.lessons())
                tried = self._ledger.settle(graph, 0, each.defect.seed)
                learner.add(tried.defects, tried.signs)

    def search(self) -> None:
        index, count = parse_shard(self._session.config.options.shard or "1/1")
        ledger, most = self._ledger, self._wish.graphs
        self._started = time.monotonic()  # or many known defects would leave no time for a graph
        self._lessons[0] = ledger.learner.lessons()
        for tried in (t for t in self._earlier if most is None or t.number < most):
            self._count(tried)
        if self._earlier:
            self._resumed = ledger.graphs
            self._started -= self._earlier[-1].seconds
            self._say(f"going on after the {plural(ledger.graphs, 'graph')} of an interrupted hunt")
        position = ledger.graphs

        def next_task() -> Callable[[], Searched] | None:
            nonlocal position
            number, seconds = position * count + index - 1, self._wish.seconds
            is_over = (most is not None and number >= most) or (seconds and self._spent > seconds)
            if is_over or (lessons := self._lessons.get(_taught_by(position))) is None:
                return None
            position += 1
            return partial(self._graph, number, lessons)

        with contextlib.closing(in_order(next_task, self._session.config.at_once)) as graphs:
            for graph in graphs:
                tried = ledger.settle(graph, self._spent, self._search.seed)
                if folder := self._wish.graphs_folder:
                    name = f"graph-{self._search.seed}-{graph.number:05}.onnx"
                    copy_graph(graph.drawn, folder / name)
                self._journal.add(tried)
                self._count(tried)
                self._tell(tried.defects)
                if any(traced.cause == LATE for traced in graph.traced):
                    self._warnings.append(self._how_to_finish(graph))
                self._judges.clear(str(graph.number))

    def finish(self) -> None:
        """A defect that was mended is new if it comes back, so its model stays."""
        changed = {d.name: replace(d, mended_in=self._session.tvm.version) for d in self._mended()}
        changed |= {d.name: replace(d, mended_in=None) for d in self._new()}
        had = {defect.name for defect in self._entries}
        models = {
            d.name: folder_of(self._session, d) / MODEL for d in self._new() if d.name not in had
        }
        self._known.update(changed.values() if self._wish.is_kept else (), models)
        self._journal.remove()

    def result(self) -> Hunt:
        session, ledger, search = self._session, self._ledger, self._search
        new = {defect.name for defect in self._new()}
        passes = [step.name for level in search.levels for step in level.passes]
        # A function goes by the names of the passes that it gives.
        passes = [name for name in passes if ":" not in name]
        passes += PASSES if search.is_shuffling else ()
        drawable = session.onnx.ask(ListDrawable(session.tvm.installation.operators))
        return Hunt(
            place="-".join(place_of(self._case.device.name, self._case.target.label)),
            seed=search.seed,
            shard=session.config.options.shard,
            graphs=ledger.graphs,
            failed=ledger.failed,
            from_models=ledger.from_models,
            seconds=round(self._spent, 1),
            resumed=self._resumed,
            defects=tuple(
                reported(session, defect, name not in new, ledger.met[name])
                for name, defect in ledger.learner.defects.items()
            ),
            mended=tuple(defect.name for defect in self._mended()),
            set_aside={reason: ledger.met[reason] for reason in REASONS if ledger.met[reason]},
            passes={name: ledger.passes[name] for name in (*passes, *ledger.passes)},
            operators=ledger.exercised(drawable),
            warnings=(*self._judges.tooling.warnings, *search.pieces.warnings, *self._warnings),
        )

    @property
    def _spent(self) -> float:
        return time.monotonic() - self._started

    def _graph(self, number: int, lessons: Lessons) -> Searched:
        with self._judges.one(str(number)) as judge:
            if self._wish.seconds:
                judge.deadline = self._started + self._wish.seconds + _GRACE_SECONDS
            return self._search.graph(judge, number, lessons)

    def _count(self, tried: Tried) -> None:
        self._ledger.count(tried)
        if (graphs := self._ledger.graphs) % _LESSON_EVERY == 0:
            needed = {n: each for n, each in self._lessons.items() if n >= _taught_by(graphs)}
            self._lessons = needed | {graphs: self._ledger.learner.lessons()}

    def _tell(self, found: Sequence[Defect]) -> None:
        for defect in found:
            self._say(f"graph {defect.graph}: new: {headline_of(defect)}")
        if found or time.monotonic() - self._spoke > _SILENT_SECONDS:
            self._spoke = time.monotonic()
            if not found:
                new = plural(len(self._new()), "new defect")
                self._say(f"{plural(self._ledger.graphs, 'graph')}, {new}")

    def _how_to_finish(self, graph: Searched) -> str:
        """Its number alone would not bring it back, since what is known changes what is drawn."""
        name = f"hunt-graph-{self._search.seed}-{graph.number}"
        copy_graph(graph.drawn, path := triage_folder(self._session, name) / "drawn.onnx")
        outcomes = dict.fromkeys(seen.failure.outcome for seen in graph.seen if seen.failure)
        return (
            f"graph {graph.number} has an untraced {' and '.join(outcomes)}; triage {shown(path)}"
        )

    def _new(self) -> list[Defect]:
        known = {defect.name for defect in self._entries if defect.mended_in is None}
        return [d for name, d in self._ledger.learner.defects.items() if name not in known]

    def _mended(self) -> list[Defect]:
        """Only the kind of target on which it was found, and a run, can show that."""
        kind = self._session.target_of(self._case).kind
        return [
            each.defect
            for each in self._reruns
            if each.seen.failure is None and each.seen.was_run
            if each.defect.target == kind and each.defect.mended_in is None
        ]

    def _key(self, cases: Sequence[Case], pieces: Pieces) -> str:
        """Of all that must be the same for an interrupted hunt to go on."""
        session, options = self._session, self._session.config.options
        return key_of(
            (self._wish.seed, self._wish.is_shuffling, options.shard, options.compile_only),
            (self._case.device.name, self._judges.tooling.target, [case.level for case in cases]),
            [own_modules(session, case.level) for case in cases],
            [case.model.key for case in pieces.cases],
            (session.tvm.installation.identity, session.onnx.versions, version("tvm-harness")),
        )
