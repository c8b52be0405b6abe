"""Says what the verdict `ready` does not cover."""

from collections.abc import Iterator, Sequence

from tvm_harness.assess.description import interface_of
from tvm_harness.core.assessment import Assessment
from tvm_harness.core.description import Interface
from tvm_harness.steps.build import pipeline_of
from tvm_harness.steps.session import Session
from tvm_harness.steps.variations import Variation
from tvm_harness.wire.build_spec import GUARD_INDICES
from tvm_harness.wire.words import some_of

_MOST_NAMED = 3


def limits_of(
    session: Session, found: Assessment, passed: Sequence[Variation], must_be_frozen: bool
) -> tuple[str, ...]:
    """`passed` is the chosen build, and then the same at other sizes."""
    best = passed[0]
    interface = interface_of(session, best)
    limits = [
        *_of_sizes(found, passed, must_be_frozen),
        *dict.fromkeys(condition.text for condition in interface.conditions),
        *_of_indices(session, best, interface),
        best.model.growth,
    ]
    return tuple(filter(None, limits))


def _of_sizes(
    found: Assessment, passed: Sequence[Variation], must_be_frozen: bool
) -> Iterator[str]:
    model = passed[0].model
    if not found.dims:
        return
    sets = [each.input_set for variation in passed for each in variation.seen.comparisons]
    sizes = (", ".join(f"{name}={each.dims[name]}" for name in found.dims) for each in sets)
    checked = list(dict.fromkeys(sizes))
    if must_be_frozen:
        yield f"it passes only with its sizes frozen at {checked[0]}, and takes no others"
    elif not model.is_symbolic:
        yield f"its sizes are frozen at {checked[0]}, and the build takes no others"
    elif len(checked) == 1:
        yield f"its sizes are symbolic, but were checked only at {checked[0]}"
    else:
        more = len(checked) - 2 * _MOST_NAMED
        listed = [*checked[: 2 * _MOST_NAMED], *([f"{more} more"] if more > 0 else [])]
        yield f"its sizes are symbolic, and were checked at {'; '.join(listed)}"
    for name, formula in model.equal_sizes.items():
        yield f"{name} must equal {formula}"


def _of_indices(session: Session, best: Variation, interface: Interface) -> Iterator[str]:
    """The loaders check the indices that they can follow, and `fast` guards all of them."""
    if not interface.unchecked_indices:
        return
    nodes = some_of(interface.unchecked_indices, _MOST_NAMED)
    if all(call.name != GUARD_INDICES for call in pipeline_of(session, best.case).passes):
        yield f"nothing checks the indices of {nodes}; one outside its table can crash the program"
    elif session.backend_of(best.case).is_asynchronous:
        yield f"an index of {nodes} that is outside its table reads the nearest row, with no error"
