"""Counts what the graphs of one hunt did, and names the defects that they found."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from tvm_harness.core.case import PassSetting
from tvm_harness.core.hunt import OperatorCounts
from tvm_harness.core.result import WrongOutput
from tvm_harness.core.settings import DEFAULT_TARGETS
from tvm_harness.core.units import slug
from tvm_harness.core.versions import COMMIT
from tvm_harness.failures.defects import SHUFFLED, Defect
from tvm_harness.failures.origin import ReducedFailure
from tvm_harness.hunt.checker import LevelResult
from tvm_harness.hunt.defect_folders import copy_graph, output_folder, write_folder
from tvm_harness.hunt.diagnosis import WITHIN_TOLERANCE, TracedFailure
from tvm_harness.hunt.feedback import FeedbackCollector
from tvm_harness.hunt.records import FailurePattern, GraphRecord
from tvm_harness.hunt.search import GraphResult
from tvm_harness.steps.session import Session
from tvm_harness.wire.words import shortened

_MAX_MESSAGE_LENGTH, _MAX_NAME_LENGTH = 200, 120
_SLIGHT_ERROR = 0.1
# nvcc's messages contain temporary paths, which should not be committed.
_FOLDERS = re.compile(r"(?<!\S)/\S+/")


class HuntStats:
    def __init__(self, session: Session, taken: Iterable[str]) -> None:
        """`taken` has the names of all known defects, including those that no longer reproduce."""
        self.collector = FeedbackCollector()
        self.graphs = self.failed = self.from_models = 0
        self.met, self.passes = Counter[str](), Counter[str]()
        self.checked_at, self.device_reports = Counter[str](), list[str]()
        # For each operator: the graphs with it that were checked at some level.
        self.checked_with = Counter[str]()
        # For each defect: its line in TVM.
        self.sources: dict[str, str | None] = {}
        self._generated, self._run = Counter[str](), Counter[str]()
        self._session, self._taken = session, set(taken)

    def operator_counts(self, operators: Sequence[str]) -> dict[str, OperatorCounts]:
        return {
            op: OperatorCounts(self._generated[op], self._run[op])
            for op in sorted({*operators, *self._generated})
        }

    def settle(
        self, graph: GraphResult, seconds: float, seed: int, neighbour_of: str = ""
    ) -> GraphRecord:
        """Record one graph's result, and write a folder for each new defect."""
        defects, patterns = list[Defect](), list[FailurePattern](graph.met)
        for traced in graph.traced:
            if not (cause := traced.cause):
                defect = self._defect_of(traced, seed, graph.number)
                defect, features = (
                    replace(defect, neighbour_of=neighbour_of),
                    traced.shrunk.generated.features,
                )
                if known := self.collector.known_as(defect, features, graph.aims):
                    defect = known
                else:
                    defects.append(defect := self._kept(defect, traced, graph))
                cause = defect.name
            patterns += traced.patterns(cause)
        return GraphRecord(
            seed=seed,
            number=graph.number,
            seconds=round(seconds, 2),
            plan=graph.generated.plan,
            features=graph.generated.features,
            operators=graph.generated.operators,
            changed_by=tuple(
                dict.fromkeys(name for s in graph.seen for name in s.observation.changed_by)
            ),
            is_from_a_model=graph.is_from_a_model,
            was_run=any(seen.was_run for seen in graph.seen),
            has_failed=any(seen.failure for seen in graph.seen),
            has_small_errors=any(seen.is_within_tolerance for seen in graph.seen),
            checked_at=tuple(seen.level.name for seen in graph.seen if self._was_checked(seen)),
            device_reports=tuple(
                dict.fromkeys(r for s in graph.seen if not s.failure for r in s.device_reports)
            ),
            defects=tuple(defects),
            patterns=tuple(patterns),
        )

    def count(self, tried: GraphRecord) -> None:
        self.collector.learn(tried)
        self._taken.update(defect.name for defect in tried.defects)
        self.graphs += 1
        self.failed += tried.has_failed
        self.from_models += tried.is_from_a_model
        self.met.update({pattern.cause for pattern in tried.patterns})
        self.met[WITHIN_TOLERANCE] += tried.has_small_errors
        self.passes.update(tried.changed_by)
        self.checked_at.update(tried.checked_at)
        self.device_reports += [
            f"graph {tried.number}: {text}" for text in tried.device_reports[:1]
        ]
        self._generated.update(tried.operators)
        self.checked_with.update(tried.operators if tried.checked_at else ())
        self._run.update(tried.operators if tried.was_run else ())

    def _was_checked(self, seen: LevelResult) -> bool:
        is_only_built = self._session.config.options.compile_only
        return seen.observation.build is not None if is_only_built else seen.was_run

    def _defect_of(self, traced: TracedFailure, seed: int, number: int) -> Defect:
        assert traced.confirmed is not None
        assert traced.blame is not None
        case, failure, blame = traced.confirmed.case, traced.confirmed.seen.failure, traced.blame
        assert failure is not None
        operators = traced.shrunk.generated.operators
        reduced = ReducedFailure.of(failure, operators, case.level.name, blame.guilty_pass)
        generated_passes = case.level.passes if case.level.name == SHUFFLED else ()
        return Defect(
            name="",
            outcome=failure.outcome,
            fault=blame.fault,
            guilty_pass=blame.guilty_pass,
            reason=blame.reason,
            operators=operators,
            nodes=len(traced.shrunk.generated.graph.nodes),
            signature=reduced.origin.signature,
            message=shortened(_FOLDERS.sub("", failure.first_line), _MAX_MESSAGE_LENGTH),
            keeps_state=reduced.keeps_state,
            outputs=tuple(map(_extent_of, failure.outputs)),
            rewritten=traced.rewrite.operators,
            edit=traced.rewrite.edit,
            target=case.target.label,
            device="" if case.device.name == "local" else case.device.name,
            level=case.level.name,
            passes=tuple(map(PassSetting.of, generated_passes)),
            seed=seed,
            graph=number,
            tvm=self._session.tvm.version,
            commit=self._session.tvm.versions.get(COMMIT, ""),
            known_on=(),
        )

    def _kept(self, defect: Defect, traced: TracedFailure, graph: GraphResult) -> Defect:
        assert traced.confirmed is not None
        words = (defect.guilty_pass or "", *defect.operators)
        kind = self._session.target_of(traced.confirmed.case).kind
        kind = "" if kind in DEFAULT_TARGETS else kind
        stem = "-".join(
            filter(
                None, (slug("-".join(filter(None, words)))[:_MAX_NAME_LENGTH], defect.outcome, kind)
            )
        )
        stem = stem.replace(".", "_")
        names = itertools.chain([stem], (f"{stem}-{n}" for n in itertools.count(2)))
        defect = replace(defect, name=next(name for name in names if name not in self._taken))
        self._taken.add(defect.name)
        shrunk = traced.shrunk
        found = write_folder(
            self._session, defect, traced.confirmed, shrunk.generated, shrunk.seen.is_type_failure
        )
        self.collector.add([defect := replace(defect, plain=found.is_plain)], ())
        self.sources[defect.name] = found.source
        copy_graph(graph.generated, output_folder(self._session, defect))
        return defect


def _extent_of(output: WrongOutput) -> WrongOutput:
    """A completely wrong value may come from uninitialised memory, so its size is not kept."""
    is_slight = output.error is not None and output.error < _SLIGHT_ERROR
    return replace(output, error=float(f"{output.error:.1g}") if is_slight else None, finite=None)
