"""Finds other values of a model's symbolic sizes that onnxruntime accepts."""

import itertools
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from tvm_harness.core.case import Case, Sizes
from tvm_harness.inputs.size_expressions import evaluate_size
from tvm_harness.inputs.size_search import Dims
from tvm_harness.inputs.sizes import free_symbols, symbols
from tvm_harness.steps.failures import Stop, step
from tvm_harness.steps.prepare import PreparedModel, prepare
from tvm_harness.steps.session import Session
from tvm_harness.workers.reference.jobs import FindSizes

# 1, an odd size, a size that no vector width divides, and a typical size. Several dimensions take
# different sizes from one row, so that swapping two of them is detected.
ONES, ODD_SIZES, PRIME_SIZES, USUAL_SIZES = (1,), (3, 5, 7), (13, 17, 11), (16,)


def spread_over(model: PreparedModel, row: tuple[int, ...]) -> Dims:
    inputs = model.original.info.inputs
    free = free_symbols(inputs) or symbols(inputs)
    return {name: row[index % len(row)] for index, name in enumerate(free)}


def sizes_near(
    session: Session, case: Case, model: PreparedModel, wanted: list[Dims]
) -> Iterator[Dims]:
    """The wanted sizes, and then those that a search finds near the first of them."""
    return itertools.chain(wanted, _found_near(session, case, model, wanted[0]))


def first_accepted(
    session: Session, case: Case, model: PreparedModel, candidates: Iterable[Dims]
) -> tuple[Case, PreparedModel] | None:
    for dims in candidates:
        equal = {
            name: dims.get(formula) or evaluate_size(formula, dims) or 0
            for name, formula in model.equal_sizes.items()
        }
        sized_case = replace(case, sizes=Sizes(dims | equal, model.sizes.shapes))
        with session.log_for(sized_case) as log:
            sized = prepare(session, sized_case, log)
        if not isinstance(sized, Stop):
            return sized_case, sized
    return None


def _found_near(session: Session, case: Case, model: PreparedModel, dims: Dims) -> Iterator[Dims]:
    original = model.original
    sizes = Sizes({}, model.sizes.shapes)
    job = FindSizes(case.model, original.path, original.info, sizes, session.config.seed, dims)
    with session.log_for(case) as log, session.reference_worker(log) as worker:
        found = step(worker.call)(job)
    if isinstance(found, dict):
        yield found
