"""Finds every node that blocks a model, by cutting each one out and feeding in its real outputs."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import takewhile

from msgspec.structs import replace

from tvm_harness.assess.survey import survey_of, with_its_sizes
from tvm_harness.core.assessment import Blocker
from tvm_harness.core.graph import LostShape, Node
from tvm_harness.core.result import Failure, Outcome
from tvm_harness.failures.origin import Match, origin_of
from tvm_harness.steps.failures import failure_of
from tvm_harness.steps.session import Session
from tvm_harness.steps.variations import Variation
from tvm_harness.triage.delta_debugging import DeltaDebugger, Nodes
from tvm_harness.triage.first_wrong import first_wrong
from tvm_harness.triage.lost_shapes import lost_shape, lost_shape_in
from tvm_harness.triage.subgraphs import Subgraphs, subgraphs_of
from tvm_harness.wire.words import plural
from tvm_harness.workers.threads import in_batches

# A failing subgraph is rebuilt once per blocker, so a large graph is first checked in pieces.
_NODES_AT_ONCE = 120


class BlockerSearch:
    def __init__(self, session: Session, deadline: float, say: Callable[[str], None]) -> None:
        # Why the list of blockers may be incomplete.
        self.unexamined: str | None = None
        self._session, self._deadline, self._say = session, deadline, say
        self._causes: dict[object, Blocker] = {}

    @property
    def blockers(self) -> tuple[Blocker, ...]:
        return tuple(self._causes.values())

    def run(self, whole: Variation) -> None:
        with subgraphs_of(self._session, whole) as subgraphs:
            self.unexamined = subgraphs.why_not_reducible
            cut = set[int]() if self.unexamined else self._examine(subgraphs, whole)
        if not cut:
            failure = whole.seen.failures[0]
            self.unexamined = self.unexamined or "the model fails, but none of its subgraphs does"
            whole_model = Blocker(
                failure.operator or "", failure.node or "", failure.outcome, failure.message
            )
            self._causes.setdefault(origin_of(failure), whole_model)

    def _examine(self, subgraphs: Subgraphs, whole: Variation) -> set[int]:
        cut = self._survey(subgraphs, whole)
        everything = range(len(subgraphs.graph.nodes))
        if len(everything) > 2 * _NODES_AT_ONCE:
            starts = everything[::_NODES_AT_ONCE]
            self._clear(subgraphs, [everything[n : n + _NODES_AT_ONCE] for n in starts], cut)
        for input_set in whole.model.input_sets:
            subgraphs.open(whole, input_set)
            self._clear(subgraphs, [everything], cut)
        return cut

    def _survey(self, subgraphs: Subgraphs, whole: Variation) -> set[int]:
        """One import finds all the nodes that raise or lose a shape.

        `_clear` deals with crashes.
        """
        graph = subgraphs.graph
        cut = set[int]()
        survey = survey_of(subgraphs, whole, True)
        as_cut = survey_of(subgraphs, whole, False)
        for position, worker_error in survey.stops:
            lost = lost_shape(graph, survey.types, graph.nodes[position])
            self._cut_out(subgraphs, position, failure_of(worker_error), lost, cut)

        by_source = defaultdict[str, list[tuple[int, LostShape]]](list)
        for position in survey.shapeless:
            if lost := lost_shape(graph, survey.types, graph.nodes[position], is_shapeless=True):
                by_source[lost.node].append((position, lost))
        for suspects in by_source.values():
            # Normally no pass can lower a node without a shape. Build one of them to make sure.
            for first, lost in takewhile(lambda _: self._has_time(), suspects):
                part = subgraphs.part(with_its_sizes(graph, survey, first))
                if part and part.seen.outcome.is_defect and part.seen.failures[0].stage != "import":
                    for position in dict.fromkeys([first, *dict(suspects)]):
                        self._cut_out(subgraphs, position, part.seen.failures[0], lost, cut)
                    break
        # A cut edge has fixed sizes. A node that reads both such an edge and a symbolic one may
        # fail for that reason alone, so these nodes are tried separately, with all their sizes
        # fixed.
        upset = {*dict(as_cut.stops), *as_cut.shapeless} - {*survey.shapeless, *cut}
        self._clear(subgraphs, [sorted(upset)], cut)
        return cut | upset

    def _clear(
        self, subgraphs: Subgraphs, stretches: Sequence[Sequence[int]], cut: set[int]
    ) -> None:
        """Cut out blockers until the remaining nodes of each range pass."""

        def rest_of(stretch: Sequence[int]) -> tuple[Nodes, Variation | None]:
            nodes = [index for index in stretch if index not in cut]
            return nodes, subgraphs.part(nodes) if nodes and self._has_time() else None

        at_once = self._session.config.at_once
        for stretch, (nodes, part) in in_batches(rest_of, stretches, at_once):
            while part is not None and part.seen.outcome.is_defect:
                culprit = self._culprit(subgraphs, nodes, part)
                if not self._has_time():
                    return  # the search may have stopped before it reached the faulty node
                self._cut_out(subgraphs, *culprit, cut)
                nodes, part = rest_of(stretch)
            if part is not None and part.seen.failure and not part.passed and len(stretches) == 1:
                self.unexamined = (
                    f"the rest of the model cannot be checked: {part.seen.failure.first_line}"
                )

    def _culprit(
        self, subgraphs: Subgraphs, nodes: Nodes, failing: Variation
    ) -> tuple[int, Failure, LostShape | None]:
        """The last node of the smallest subgraph that has the same failure."""
        graph = subgraphs.graph
        smallest = [failing]
        first = first_wrong(subgraphs, failing, nodes)
        suspects = [index for index in nodes if first and graph.nodes[index].label == first.node]
        known = {each.operator for each in self.blockers if each.outcome is failing.seen.outcome}
        suspects += [index for index in nodes if graph.nodes[index].op in known]

        def confirms(_: Nodes, part: Variation) -> bool:
            smallest.append(part)
            return True

        search = DeltaDebugger(subgraphs, nodes, failing, confirms, self._deadline)
        search.run(suspects)
        failure = smallest[-1].seen.failures[0]
        if others := [graph.nodes[index].label for index in search.best[:-1]]:
            named = ", ".join(others) if len(others) <= 3 else plural(len(others), "other node")
            failure = replace(failure, message=f"{failure.message}\ntogether with {named}")
        kept = replace(graph, nodes=tuple(graph.nodes[index] for index in search.best))
        return search.best[-1], failure, lost_shape_in(subgraphs.session, smallest[-1], kept)

    def _cut_out(
        self,
        subgraphs: Subgraphs,
        position: int,
        failure: Failure,
        lost: LostShape | None,
        cut: set[int],
    ) -> None:
        graph = subgraphs.graph
        node = graph.nodes[position]
        lacks = partial(self._session.lacks_converter, subgraphs.model)
        is_inner = node.op == "If" and self._is_in_a_branch(subgraphs, position)
        if not (is_inner or lacks(node.op)):
            self._note(node, failure, lost)
        listed = {each.operator for each in self.blockers}
        for operator in (node.op, *(inner for inner in node.inner if inner not in listed)):
            if lacks(operator):
                text = f"TVM's importer has no {operator}"
                self._note(node, Failure(Outcome.IMPORT_ERROR, "import", text), None, operator)
        cut.add(position)
        unfed = set(node.outputs) - graph.tensors.keys()
        for index, reader in enumerate(graph.nodes):
            if not unfed.isdisjoint(reader.inputs):
                self.unexamined = (
                    f"the nodes that read the sequence from {node.label} were not checked"
                )
                unfed |= set(reader.outputs) - graph.tensors.keys()
                cut.add(index)

    def _is_in_a_branch(self, subgraphs: Subgraphs, position: int) -> bool:
        """If an If node fails alone, search each of its branches for blockers."""
        if (alone := subgraphs.part([position])) is None or not alone.seen.outcome.is_defect:
            return False
        with subgraphs_of(self._session, alone) as inside:
            edits = [edit for edit in inside.edits() if edit.kind in ("taken", "untaken")]
            failing = [each for each in map(inside.edited, edits) if each.seen.outcome.is_defect]
            for branch in failing:
                self.run(branch)
        return bool(failing)

    def _note(
        self, node: Node, failure: Failure, lost: LostShape | None = None, operator: str = ""
    ) -> None:
        operator = operator or node.op
        lost = lost if lost and lost.shapeless_at else None
        # Group by the operator that lost the shape, not by the nodes that needed it.
        cause = lost.operator if lost else (operator, origin_of(failure, match=Match.SUBGRAPH))
        if cause not in self._causes:
            self._say(f"blocked at {node.label}: {failure.outcome}")
            found = Blocker(operator, node.label, failure.outcome, failure.message, (), lost)
            self._causes[cause] = found
        nodes = tuple(dict.fromkeys([*self._causes[cause].nodes, node.label]))
        self._causes[cause] = replace(self._causes[cause], nodes=nodes)

    def _has_time(self) -> bool:
        if time.monotonic() > self._deadline:
            self.unexamined = "the budget ran out; give a larger --budget"
        return time.monotonic() <= self._deadline
