"""Creates cases from subgraphs of the failing model."""

import contextlib
import itertools
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from tvm_harness.core.case import Case, Sizes
from tvm_harness.core.errors import InfrastructureError
from tvm_harness.core.graph import Edit
from tvm_harness.core.model import Manifest
from tvm_harness.core.reference import InputSet
from tvm_harness.core.result import Failure
from tvm_harness.steps.failures import Stop
from tvm_harness.steps.session import Session
from tvm_harness.steps.variations import Variation, vary
from tvm_harness.store.cache import Cache
from tvm_harness.suites.shapes import infer_types
from tvm_harness.wire.job import Job
from tvm_harness.workers.reference import jobs
from tvm_harness.workers.worker import LazyWorker, WorkerFailed

R = TypeVar("R")


@contextlib.contextmanager
def subgraphs_of(session: Session, whole: Variation) -> Iterator["Subgraphs"]:
    with (
        session.onnx.temporary_folder() as folder,
        # The builds of hundreds of throwaway models do not belong in the user's cache.
        contextlib.closing(Cache(Path(folder, "cache"))) as cache,
        session.log_for(whole.case) as log,
        session.reference_worker(log) as worker,
    ):
        yield Subgraphs(replace(session, cache=cache), whole, worker, Path(folder))


class Subgraphs:
    def __init__(
        self, session: Session, whole: Variation, worker: LazyWorker, folder: Path
    ) -> None:
        self.session, self.model = session, whole.case.model
        self._worker = worker
        self._folder = folder
        self._lock = threading.Lock()
        self._numbers = itertools.count()
        self.why_not_reducible = _why_not_reducible(session, whole)
        self.open(whole)

    def open(self, whole: Variation, input_set: InputSet | None = None) -> None:
        """Take all further subgraphs from this model."""
        input_set = input_set or whole.seen.failing_set or whole.model.input_sets[0]
        self.graph = self._ask(jobs.OpenWhole(whole.model.bound, input_set.inputs))
        self._whole = whole

    def part(
        self, keep: Sequence[int], expose: Sequence[str] = (), stop_after: Failure | None = None
    ) -> Variation | None:
        """None if these nodes do not form a model, or if a cut edge cannot be an input."""
        path = self._new_path()
        if not self._ask(jobs.Cut(tuple(keep), tuple(expose), path)):
            return None
        made = {name for index in keep for name in self.graph.nodes[index].outputs}
        return self._observed(path, made.intersection(self.graph.outputs), stop_after)

    def edits(self) -> list[Edit]:
        return self._ask(jobs.ListEdits())

    def edited(self, edit: Edit, stop_after: Failure | None = None) -> Variation:
        self._ask(jobs.WriteEdited(edit, path := self._new_path()))
        return self._observed(path, set(self.graph.outputs), stop_after)

    def sizes(self) -> tuple[tuple[str, ...], Path]:
        """The tensors that become constants when cut, and a file with their values."""
        path = self._new_path().with_suffix(".tensors")
        return tuple(self._ask(jobs.WriteSizes(path))), path

    def text_of(self, case: Case) -> str:
        return self._ask(jobs.PrintModel(case.model.path))

    def _new_path(self) -> Path:
        return self._folder / f"part{next(self._numbers)}.onnx"

    def _observed(self, path: Path, outputs: set[str], stop_after: Failure | None) -> Variation:
        case = self._whole.case
        old = case.model.manifest
        manifest = Manifest(
            outputs={name: rule for name, rule in old.outputs.items() if name in outputs},
            comparators=tuple(each for each in old.comparators if outputs.issuperset(each.outputs)),
        )
        spec = case.model.part_in(path, manifest)
        part = replace(case, model=spec, sizes=Sizes(), prepare=None)
        return vary(self.session, part, stop_after)

    def _ask(self, job: Job[R]) -> R:
        try:
            with self._lock:
                return self._worker.call(job)
        except WorkerFailed as failed:
            raise InfrastructureError(f"the graph cannot be taken apart: {failed}") from None


def _why_not_reducible(session: Session, whole: Variation) -> str | None:
    """An importer that does not call `from_onnx` would give the same module for every subgraph."""
    if not whole.model.bound.has_function:
        return None
    with session.log_for(whole.case) as log:
        found = infer_types(session, whole.model, [whole.model.dims], log)
    failure = whole.seen.failure
    if (failure and failure.node) or (not isinstance(found, Stop) and found[1][0]):
        return None
    return "the model cannot be shrunk, because its importer does not build it from the ONNX graph"
