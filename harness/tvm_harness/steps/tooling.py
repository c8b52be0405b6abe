"""Chooses the target and the linker for a case, and rejects combinations that cannot work."""

from typing import Any

from tvm_harness.core.case import Case
from tvm_harness.core.errors import InfrastructureError, UsageError
from tvm_harness.steps.backends.table import toolkit_of
from tvm_harness.steps.backends.toolkit import Tooling
from tvm_harness.steps.failures import failure_of, step
from tvm_harness.steps.session import Session
from tvm_harness.wire.build_spec import Linking
from tvm_harness.wire.cpu_features import describe_lack, lacking_features
from tvm_harness.wire.jobs import Hardware, ResolvedTarget
from tvm_harness.wire.system import this_system
from tvm_harness.workers.compiler import cuda_toolkit, toolchain
from tvm_harness.workers.worker import WorkerFailed


class CannotRunHere(UsageError):
    def __init__(
        self, case: Case, reason: str, advice: str | None = None, emulator: str | None = None
    ) -> None:
        instead = (
            "reach a device with --rpc-tracker or --rpc-server, or only build, with --compile-only"
        )
        if emulator and not case.device.is_emulated_gpu:
            instead = f"run its kernels on the CPU with --device={emulator}, {instead}"
        remedy = f"To continue, {advice}; or {instead}" if advice else f"Instead, {instead}"
        super().__init__(f"target {case.target.text} cannot run here: {reason}.\n{remedy}.")
        self.reason = f"{reason}. To continue, {advice}" if advice else reason


def check_runs_here(session: Session, case: Case) -> None:
    """Reject a target that this machine cannot run.

    A remote device's problems fail its cases instead.
    """
    target = session.target_of(case)
    if case.device.is_emulated_gpu and target.backend.emulator is None:
        raise UsageError(f"device {case.device.name} runs only cuda, not {case.target.text}")
    if case.device.is_emulated_gpu and cuda_toolkit.find_nvcc() is None:
        raise UsageError(f"device {case.device.name} needs nvcc; {cuda_toolkit.GET_NVCC}")
    if not case.device.is_local:
        return
    if not toolchain.is_native(target.triple):
        raise CannotRunHere(case, f"it is for {target.triple}")
    if target.backend.may_be_absent:
        try:
            session.devices.hardware(case.device, target)
        except WorkerFailed as failed:
            failure = failure_of(failed.worker_error)
            raise CannotRunHere(
                case, failure.message, failure.hint, target.backend.emulator
            ) from None


@step
def choose_tooling(session: Session, case: Case, to_run: bool) -> Tooling:
    """It queries the device first, to detect a dead device or wrong architecture early."""
    if to_run:
        session.devices.device(case.device).raise_if_dead()
    resolved = session.target_of(case)
    warnings = [
        f"the target's option -{name} was dropped, because it means nothing to Relax"
        for name in case.target.dropped
    ]
    linker = None
    try:
        linker = toolchain.linker_for(case.device, resolved.triple)
    except InfrastructureError as error:
        if to_run:
            raise
        warnings.append(f"not linked: {error}")
    asks = to_run and (resolved.backend.may_be_absent or not case.device.is_local)
    hardware = session.devices.hardware(case.device, resolved) if asks else None
    if to_run:
        _check_instructions(case, resolved, hardware.system if hardware else this_system())
    versions = (toolchain.output_of(linker[0], "--version"),) if linker else ()
    config = within_limits(resolved, hardware)
    stated = case.target.config if isinstance(case.target.config, dict) else {}
    if over := [name for name in stated if config.get(name) != resolved.config.get(name)]:
        cause = f"the device allows {over[0]} = {config[over[0]]}"
        raise InfrastructureError(f"target {case.target.text}: {cause}; lower it, or leave it out")
    tooling = Tooling(config, Linking(linker), versions, tuple(warnings))
    return toolkit_of(session, case).complete(tooling, hardware)


def _check_instructions(case: Case, target: ResolvedTarget, system: str) -> None:
    """Such a build would crash, or silently compute something else, through no fault of TVM's."""
    if lacking := lacking_features(system, target.cpu_features):
        advice = f"use --target=native, or add -mattr={','.join(f'-{name}' for name in lacking)}"
        raise InfrastructureError(f"target {case.target.text}: {describe_lack(lacking)}; {advice}")


def within_limits(target: ResolvedTarget, device: Hardware | None) -> dict[str, Any]:
    config = dict(target.config)
    if device and device.model:
        config.setdefault("model", device.model)
    for name, most in device.limits.items() if device else ():
        if name in target.backend.device_limits:
            config[name] = min(most, config[name])
    return config
