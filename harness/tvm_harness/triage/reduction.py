"""Reduces a failing model until no node can be removed, bypassed or moved out of its If."""

import time
from collections.abc import Callable, Sequence
from functools import partial

from tvm_harness.steps.variations import Variation
from tvm_harness.triage.delta_debugging import DeltaDebugger, Nodes
from tvm_harness.triage.subgraphs import Subgraphs
from tvm_harness.wire.words import plural
from tvm_harness.workers.threads import in_batches


class Reducer:
    """`confirms` is called only for subgraphs that behave like the whole model."""

    def __init__(
        self,
        subgraphs: Subgraphs,
        failing: Variation,
        confirms: Callable[[Variation], bool],
        deadline: float,
        say: Callable[[str], None],
    ) -> None:
        self.ran_out_of_time = False
        self._subgraphs, self._failing, self._confirms = subgraphs, failing, confirms
        self._deadline, self._say = deadline, say
        self._best: Variation | None = None

    @property
    def best(self) -> Variation | None:
        """The smallest failing model so far. It may be a copy of the whole model."""
        if self._best is None:
            self._best = self._subgraphs.part(range(len(self._subgraphs.graph.nodes)))
        return self._best

    def run(self, suspects: Sequence[int]) -> None:
        while not self._subgraphs.why_not_reducible:
            self._cut(suspects)
            if self.best is None or self.ran_out_of_time:
                return
            self._subgraphs.open(self.best)
            if (edited := self._edited()) is None:
                return
            self._best, suspects = edited, ()
            self._subgraphs.open(edited)

    def _cut(self, suspects: Sequence[int]) -> None:
        graph = self._subgraphs.graph

        def confirms(nodes: Nodes, part: Variation) -> bool:
            if not self._confirms(part):
                return False
            self._best = part
            still = "is still slower" if self._failing.passed else "still fails"
            self._say(f"it {still} with {plural(len(nodes), 'node')} of {len(graph.nodes)}")
            return True

        among = range(len(graph.nodes))
        failing = self._best or self._failing
        search = DeltaDebugger(self._subgraphs, among, failing, confirms, self._deadline)
        search.run(suspects)
        self.ran_out_of_time = search.ran_out_of_time

    def _edited(self) -> Variation | None:
        subgraphs = self._subgraphs
        edits = subgraphs.edits()
        if self._failing.seen.outcome.is_wrong_answer:
            edits = [edit for edit in edits if edit.kind != "untaken"]
        edited = partial(subgraphs.edited, stop_after=self._failing.seen.failure)
        for edit, found in in_batches(edited, edits, subgraphs.session.config.at_once):
            if found.behaves_like(self._failing) and self._confirms(found):
                self._say(f"it behaves the same way {edit.effect(subgraphs.graph)}")
                return found
            if time.monotonic() > self._deadline:
                self.ran_out_of_time = True
                break
        return None
