"""Counts what the graphs of one hunt did, and names the defects that they found."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from tvm_harness.compare.origin import keeps_state, origin_of
from tvm_harness.core.hunt import Defect, Exercise, Sign, Tried
from tvm_harness.core.units import slug
from tvm_harness.steps.session import Session
from tvm_harness.tools.hunt.folders import copy_graph, folder_of, write_folder
from tvm_harness.tools.hunt.lessons import Learner
from tvm_harness.tools.hunt.searching import Searched
from tvm_harness.tools.hunt.shuffling import SHUFFLED
from tvm_harness.tools.hunt.tracing import SLIGHT, Traced
from tvm_harness.wire.words import shortened

_LONGEST_MESSAGE, _LONGEST_NAME = 200, 120
# nvcc names a temporary file, whose folders have no place in a committed message.
_FOLDERS = re.compile(r"(?<!\S)/\S+/")


class Ledger:
    def __init__(self, session: Session, taken: Iterable[str]) -> None:
        """`taken` has the names of the known defects, whether or not they stand."""
        self.learner = Learner()
        self.graphs = self.failed = self.from_models = 0
        self.met, self.passes = Counter[str](), Counter[str]()
        self._drawn, self._run = Counter[str](), Counter[str]()
        self._session, self._taken = session, set(taken)

    def exercised(self, operators: Sequence[str]) -> dict[str, Exercise]:
        return {
            op: Exercise(self._drawn[op], self._run[op])
            for op in sorted({*operators, *self._drawn})
        }

    def settle(self, graph: Searched, seconds: float, seed: int) -> Tried:
        """Write the folder of each defect that is new."""
        defects, signs = list[Defect](), list[Sign](graph.met)
        for traced in graph.traced:
            if not (cause := traced.cause):
                defect = self._defect_of(traced, seed, graph.number)
                if known := self.learner.known_as(defect, traced.shrunk.drawn.features):
                    defect = known
                else:
                    defects.append(defect := self._kept(defect, traced, graph))
                cause = defect.name
            signs += traced.signs(cause)
        return Tried(
            number=graph.number,
            seconds=round(seconds, 2),
            plan=graph.drawn.plan,
            features=graph.drawn.features,
            operators=graph.drawn.operators,
            changed_by=tuple(dict.fromkeys(name for s in graph.seen for name in s.changed_by)),
            is_from_a_model=graph.is_from_a_model,
            was_run=any(seen.was_run for seen in graph.seen),
            has_failed=any(seen.failure for seen in graph.seen),
            is_slightly_off=any(seen.is_slight for seen in graph.seen),
            defects=tuple(defects),
            signs=tuple(signs),
        )

    def count(self, tried: Tried) -> None:
        self.learner.learn(tried)
        self._taken.update(defect.name for defect in tried.defects)
        self.graphs += 1
        self.failed += tried.has_failed
        self.from_models += tried.is_from_a_model
        self.met.update({sign.cause for sign in tried.signs})
        self.met[SLIGHT] += tried.is_slightly_off
        self.passes.update(tried.changed_by)
        self._drawn.update(tried.operators)
        self._run.update(tried.operators if tried.was_run else ())

    def _defect_of(self, traced: Traced, seed: int, number: int) -> Defect:
        assert traced.confirmed is not None
        assert traced.blame is not None
        case, failure, blame = traced.confirmed.case, traced.confirmed.seen.failure, traced.blame
        assert failure is not None
        return Defect(
            name="",
            outcome=failure.outcome,
            fault=blame.fault,
            guilty_pass=blame.guilty_pass,
            reason=blame.reason,
            operators=traced.shrunk.drawn.operators,
            nodes=len(traced.shrunk.drawn.graph.nodes),
            signature=origin_of(failure).in_any_subgraph.signature,
            message=shortened(_FOLDERS.sub("", failure.first_line), _LONGEST_MESSAGE),
            keeps_state=keeps_state(failure),
            target=self._session.target_of(case).kind,
            level=case.level.name,
            passes=case.level.passes if case.level.name == SHUFFLED else (),
            seed=seed,
            graph=number,
            tvm=self._session.tvm.version,
        )

    def _kept(self, defect: Defect, traced: Traced, graph: Searched) -> Defect:
        assert traced.confirmed is not None
        words = (defect.guilty_pass or "", *defect.operators)
        kind = "" if defect.target == "llvm" else defect.target
        stem = "-".join(
            filter(
                None, (slug("-".join(filter(None, words)))[:_LONGEST_NAME], defect.outcome, kind)
            )
        )
        stem = stem.replace(".", "_")
        names = itertools.chain([stem], (f"{stem}-{n}" for n in itertools.count(2)))
        defect = replace(defect, name=next(name for name in names if name not in self._taken))
        self._taken.add(defect.name)
        self.learner.add([defect], ())
        shrunk, folder = traced.shrunk, folder_of(self._session, defect)
        write_folder(self._session, defect, traced.confirmed, shrunk.drawn, shrunk.seen.is_of_types)
        copy_graph(graph.drawn, folder / "drawn.onnx")
        return defect
