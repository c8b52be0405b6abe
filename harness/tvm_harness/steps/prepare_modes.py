"""Lists the `--prepare` modes that change the graph."""

from collections.abc import Iterator

from msgspec.structs import replace

from tvm_harness.core.case import Case
from tvm_harness.core.model import PREPARE_MODES
from tvm_harness.steps.failures import Stop
from tvm_harness.steps.prepare import PreparedModel, prepare
from tvm_harness.steps.session import Session


def other_prepare_modes(
    session: Session, case: Case, model: PreparedModel, up_to: str | None = None
) -> Iterator[str]:
    """Least intrusive first. `model` is the case's model in its current mode."""
    had = [model.bound]
    first = PREPARE_MODES.index(case.prepare) + 1 if case.prepare else 0
    for mode in PREPARE_MODES[first : PREPARE_MODES.index(up_to) if up_to else None]:
        with session.log_for(case) as log:
            other = prepare(session, replace(case, prepare=mode), log)
        if not isinstance(other, Stop) and other.bound not in had:
            had.append(other.bound)
            yield mode
