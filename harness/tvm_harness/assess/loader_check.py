"""Checks an export through its own loaders, on the input sets that its library has passed."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from tvm_harness.core.case import Case
from tvm_harness.core.description import Description
from tvm_harness.core.errors import InfrastructureError
from tvm_harness.devices.hosted import ON_QEMU
from tvm_harness.steps.compare import compare
from tvm_harness.steps.execute import request_for
from tvm_harness.steps.failures import Stop, step
from tvm_harness.steps.session import Session
from tvm_harness.steps.variations import Variation
from tvm_harness.wire import tensors
from tvm_harness.wire.jobs import RunLoader
from tvm_harness.wire.runs import ModelRun
from tvm_harness.workers.log import Log

LOADERS = Path(__file__).with_name("loaders")
_EMULATED_CAPABILITY = (8, 0)
# TVM registers these functions only when its Python package is imported.
_IN_PYTHON = "relax.run."


def example_command(session: Session, case: Case) -> tuple[str, ...] | None:
    """It builds the C++ example, which is the same for every model. None for a remote device."""
    target, source = session.target_of(case), LOADERS / "example.cc"
    if case.device.preset == "qemu-aarch64":
        return (*ON_QEMU, str(session.native.arm_program(case.device, source)))
    if case.device.is_local:
        return (str(session.native.program(case.device, target.triple, target.kind, source)),)
    return None


def check_loaders(
    session: Session, passed: Sequence[Variation], folder: Path, description: Description
) -> tuple[tuple[str, ...], list[str]]:
    """Return the loaders that were checked, and the limits. `passed` share one library."""
    case = passed[0].case
    example = example_command(session, case)
    is_emulated = case.device.is_emulated_gpu
    if example is None or (
        is_emulated and description.hardware.compute_capability != _EMULATED_CAPABILITY
    ):
        return (), ["its loaders were not run, since they need the device; run example.cc there"]
    commands: dict[str, tuple[str, ...] | None] = {"Python": None} if case.device.is_local else {}
    limits = []
    if in_python := [name for name in description.runtime_functions if name.startswith(_IN_PYTHON)]:
        limits.append(f"it needs all of TVM's Python package, for {', '.join(in_python)}")
    elif any(output.dtype is None for output in description.outputs):
        limits.append("only the Python loader can read its outputs that are sequences")
    else:
        commands["C++"] = example
    with session.log_for(case) as log:
        for language, command in commands.items():
            if mistake := _mistake_of(session, passed, folder, command, log):
                raise InfrastructureError(
                    f"it passed, but not through its {language} loader: {mistake}"
                )
    return tuple(commands), limits


def _mistake_of(
    session: Session,
    passed: Sequence[Variation],
    folder: Path,
    example: tuple[str, ...] | None,
    log: Log,
) -> str | None:
    model = passed[0].model
    sets = [each.input_set for variation in passed for each in variation.seen.comparisons]
    inputs = tuple(each.inputs for each in sets)
    files = tuple(folder / f"{number}.tensors" for number in range(len(sets)))
    job = RunLoader(folder, inputs, files, example)
    if (stop := _run(session, passed[0], job, log)) is not None:
        return stop.failure.message
    runs = [(number, ModelRun(tensors.read(file))) for number, file in enumerate(files)]
    compared = compare(session, model.criteria, sets, runs, model.original.source, log)
    if isinstance(compared, Stop):
        return compared.failure.message
    return next((each.judgement.message for each in compared if each.judgement.aspect), None)


@step
def _run(session: Session, passed: Variation, job: RunLoader, log: Log) -> None:
    case, limits = passed.case, session.config.limits
    # One call does all the runs, and each run may take the full time limit.
    limits = limits.at_least(limits.seconds * (len(job.inputs) + 1))
    if not case.device.is_local:
        with session.tvm.worker(log, limits) as worker:
            worker.call(job)
        return
    request = replace(request_for(session, case, log, passed.model), limits=limits)
    session.devices.device(case.device).use(request, lambda lease: lease.run_loader(job))
