"""Searches for the fewest nodes that still show a failure."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from tvm_harness.steps.variations import Variation
from tvm_harness.triage.subgraphs import Subgraphs
from tvm_harness.workers.threads import in_batches

Nodes = list[int]
_WINDOWS = 8


class DeltaDebugger:
    """`failing` consists of the nodes `among`.

    `confirms` is called for subgraphs that behave like it.
    """

    def __init__(
        self,
        subgraphs: Subgraphs,
        among: Iterable[int],
        failing: Variation,
        confirms: Callable[[Nodes, Variation], bool],
        deadline: float,
    ) -> None:
        self.best = list(among)
        graph = subgraphs.graph
        failure = failing.seen.failure
        self.ran_out_of_time = False
        self._graph, self._failing, self._confirms = graph, failing, confirms
        self._part = partial(subgraphs.part, stop_after=failure)
        self._deadline = deadline
        self._at_once = subgraphs.session.config.at_once
        # The importer's result for a node depends only on the nodes that lead to it.
        stopped = failure.node if failure and failure.stage == "import" else None
        named = [index for index in self.best if graph.nodes[index].label == stopped]
        self._end = named[0] if len(named) == 1 else None
        self._tried: set[tuple[int, ...]] = set()
        # A constant tensor becomes an initializer when its node is removed.
        self._live = [
            index
            for index in self.best
            if not all(
                name in graph.tensors and graph.tensors[name].is_constant
                for name in graph.nodes[index].outputs
            )
        ]

    def run(self, suspects: Sequence[int]) -> None:
        """Compile time grows with the node count, so try small guesses before delta debugging."""
        alone = ([suspect] for suspect in suspects)
        guesses = [alone, iter([sorted(suspects)]), self._around(suspects[:1])]
        guesses.append(self._windows(self._live))
        guesses.append(iter([self._live, self.best]))
        any(self._take_first(guess) for guess in guesses)
        pieces = 2
        while len(self.best) > 1 and not self.ran_out_of_time:
            nodes = self.best
            count = min(pieces, len(self.best))
            chunks = [
                nodes[i * len(nodes) // count : (i + 1) * len(nodes) // count] for i in range(count)
            ]
            if self._take_first(chunks):
                pieces = 2
            elif self._take_first([n for n in nodes if n not in chunk] for chunk in chunks):
                pieces = max(count - 1, 2)
            elif count == len(nodes):
                return
            else:
                pieces = 2 * count

    def _take_first(self, candidates: Iterable[Nodes]) -> bool:
        for nodes, part in in_batches(self._part, self._untried(candidates), self._at_once):
            if part and part.behaves_like(self._failing) and self._confirms(nodes, part):
                self.best = nodes
                return True
        return False

    def _untried(self, candidates: Iterable[Nodes]) -> Iterator[Nodes]:
        for nodes in map(self._leading_to_the_end, candidates):
            if time.monotonic() > self._deadline:
                self.ran_out_of_time = True
                return
            if 0 < len(nodes) < len(self.best) and tuple(nodes) not in self._tried:
                self._tried.add(tuple(nodes))
                yield nodes

    def _leading_to_the_end(self, nodes: Nodes) -> Nodes:
        if self._end is None:
            return nodes
        kept = list[int]()
        needed = set(self._graph.nodes[self._end].outputs)
        for index in reversed(nodes):
            if not needed.isdisjoint(self._graph.nodes[index].outputs):
                kept.append(index)
                needed.update(self._graph.nodes[index].inputs)
        return kept[::-1]

    def _around(self, suspects: Sequence[int]) -> Iterator[Nodes]:
        """Increasingly large neighbourhoods of a node."""
        nodes = self._graph.nodes
        near = set(suspects)
        for _ in range(4):
            yield sorted(near)
            edges = {name for index in near for name in nodes[index].inputs + nodes[index].outputs}
            near |= {
                i for i in self._live if edges.intersection(nodes[i].inputs + nodes[i].outputs)
            }

    def _windows(self, nodes: Nodes) -> Iterator[Nodes]:
        """Overlapping ranges of nodes, so that one of them contains any small defect completely."""
        step = len(nodes) // _WINDOWS
        for start in range(0, len(nodes), step) if step >= 4 else ():
            yield nodes[start : start + step + max(step // 4, 4)]
