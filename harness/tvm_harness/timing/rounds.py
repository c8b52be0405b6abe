"""Times several builds of one model side by side."""

from collections.abc import Sequence
from pathlib import Path

from tvm_harness.core.case import Case
from tvm_harness.core.device import DeviceFingerprint
from tvm_harness.devices.lease import Lease
from tvm_harness.steps.execute import on_device
from tvm_harness.steps.prepare import PreparedModel
from tvm_harness.steps.session import Session
from tvm_harness.timing.conditions import machine_for_timing
from tvm_harness.timing.sampling import RoundLimits, sample_in_rounds
from tvm_harness.timing.timers import Timer
from tvm_harness.workers.log import Log


def time_side_by_side(
    session: Session,
    case: Case,
    model: PreparedModel,
    libraries: Sequence[Path],
    log: Log,
    limits: RoundLimits | None = None,
) -> tuple[DeviceFingerprint, list[list[float]]]:
    """The samples of each library, which were taken in interleaved rounds."""
    inputs, budget = model.input_sets[0].inputs, session.config.project.settings.latency.budget

    def work(lease: Lease) -> tuple[DeviceFingerprint, list[list[float]]]:
        timers = [Timer(lease, str(n), library, inputs) for n, library in enumerate(libraries)]
        rounds = sample_in_rounds(timers, limits or RoundLimits(budget))
        return timers[0].fingerprint, [each.means for each in rounds]

    with machine_for_timing(session, case):
        return on_device(session, case, log, work)
