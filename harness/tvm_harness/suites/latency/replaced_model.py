"""Says how the outputs of a replaced model differ from those of the baseline's build."""

from pathlib import Path

from tvm_harness.compare.output_errors import comparable_outputs, errors_of
from tvm_harness.core.accuracy import OutputError
from tvm_harness.devices.lease import Device, Lease
from tvm_harness.steps.execute import request_for
from tvm_harness.steps.failures import step
from tvm_harness.timing.pairs import BuildPair
from tvm_harness.wire.tensors import Value


@step
def output_changes(pair: BuildPair, old_library: Path) -> dict[str, OutputError]:
    """A baseline stores no names, so the outputs are matched by their places."""
    criteria = pair.model.criteria
    given = [each.inputs for each in pair.model.input_sets if not each.is_added]

    def outputs_of(library: Path, device: Device) -> list[list[Value]]:
        def run(lease: Lease) -> list[list[Value]]:
            lease.load("model", library)
            return [lease.execute("model", each, len(criteria.names)).outputs for each in given]

        return device.use(request_for(pair.session, pair.case, pair.log, pair.model), run)

    new = outputs_of(pair.library, pair.session.devices.device(pair.case.device))
    old = outputs_of(old_library, pair.old_device)
    if len(old[0]) != len(new[0]):
        return {}
    ours, theirs = (
        [dict(zip(criteria.names, x, strict=False)) for x in each] for each in (new, old)
    )
    return errors_of(comparable_outputs(criteria), list(zip(ours, theirs, strict=True)))
