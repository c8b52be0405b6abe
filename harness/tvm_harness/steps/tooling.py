"""Chooses the target and the linker for a case, and rejects combinations that cannot work."""

from typing import Any

from tvm_harness.core.case import Case
from tvm_harness.core.errors import InfrastructureError, UsageError
from tvm_harness.core.record import Record
from tvm_harness.steps.failures import failure_of, step
from tvm_harness.steps.session import Session
from tvm_harness.wire.build_spec import DLIGHT, Linking, Nvcc
from tvm_harness.wire.cpu_features import describe_lack, lacking_features
from tvm_harness.wire.jobs import Hardware, ResolvedTarget
from tvm_harness.wire.system import this_system
from tvm_harness.workers.compiler import cuda_toolkit, toolchain
from tvm_harness.workers.worker import WorkerFailed

_ARCH_WITHOUT_A_GPU = "sm_80"


class Tooling(Record, frozen=True):
    """Everything that determines a library, except the model, the level and TVM."""

    target: dict[str, Any]
    linking: Linking
    versions: tuple[str, ...]
    warnings: tuple[str, ...]


class CannotRunHere(UsageError):
    def __init__(self, case: Case, reason: str, advice: str | None = None, kind: str = "") -> None:
        instead = (
            "reach a device with --rpc-tracker or --rpc-server, or only build, with --compile-only"
        )
        if kind == "cuda" and not case.device.is_emulated_gpu:
            instead = f"run its kernels on the CPU with --device=emulated-cuda, {instead}"
        remedy = f"To continue, {advice}; or {instead}" if advice else f"Instead, {instead}"
        super().__init__(f"target {case.target.text} cannot run here: {reason}.\n{remedy}.")
        self.reason = f"{reason}. To continue, {advice}" if advice else reason


def check_runs_here(session: Session, case: Case) -> None:
    """Reject a target that this machine cannot run.

    A remote device's problems fail its cases instead.
    """
    target = session.target_of(case)
    if case.device.is_emulated_gpu and target.kind != "cuda":
        raise UsageError(f"device {case.device.name} runs only cuda, not {case.target.text}")
    if case.device.is_emulated_gpu and cuda_toolkit.find_nvcc() is None:
        raise UsageError(f"device {case.device.name} needs nvcc; {cuda_toolkit.GET_NVCC}")
    if not case.device.is_local:
        return
    if not toolchain.is_native(target.triple):
        raise CannotRunHere(case, f"it is for {target.triple}")
    if target.kind != "llvm":
        try:
            session.devices.hardware(case.device, target)
        except WorkerFailed as failed:
            failure = failure_of(failed.worker_error)
            raise CannotRunHere(case, failure.message, failure.hint, target.kind) from None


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
    asks = to_run and (resolved.is_gpu or not case.device.is_local)
    hardware = session.devices.hardware(case.device, resolved) if asks else None
    if to_run:
        _check_instructions(case, resolved, hardware.system if hardware else this_system())
    if resolved.is_gpu and resolved.kind != "cuda" and not to_run:
        warnings.append(
            f"{resolved.kind} kernels are exported as source, which no compiler checked"
        )
    versions = (toolchain.output_of(linker[0], "--version"),) if linker else ()
    config = within_limits(resolved, hardware)
    stated = case.target.config if isinstance(case.target.config, dict) else {}
    if over := [name for name in stated if config.get(name) != resolved.config.get(name)]:
        cause = f"the device allows {over[0]} = {config[over[0]]}"
        raise InfrastructureError(f"target {case.target.text}: {cause}; lower it, or leave it out")
    tooling = Tooling(config, Linking(linker), versions, tuple(warnings))
    return _for_cuda(session, case, tooling, hardware) if resolved.kind == "cuda" else tooling


def _check_instructions(case: Case, target: ResolvedTarget, system: str) -> None:
    """Such a build would crash, or silently compute something else, through no fault of TVM's."""
    if lacking := lacking_features(system, target.cpu_features):
        advice = f"use --target=native, or add -mattr={','.join(f'-{name}' for name in lacking)}"
        raise InfrastructureError(f"target {case.target.text}: {describe_lack(lacking)}; {advice}")


def within_limits(target: ResolvedTarget, device: Hardware | None) -> dict[str, Any]:
    """TVM's defaults for OpenCL suit most devices, but some phones allow less."""
    limits = device.limits if device and target.kind == "opencl" else {}
    return target.config | {name: min(most, target.config[name]) for name, most in limits.items()}


def _for_cuda(session: Session, case: Case, tooling: Tooling, gpu: Hardware | None) -> Tooling:
    target, warnings, nvcc = dict(tooling.target), list(tooling.warnings), cuda_toolkit.find_nvcc()
    # The emulator accepts any architecture.
    is_emulated = case.device.is_emulated_gpu
    arch = gpu.arch if gpu and not is_emulated else None
    if not session.target_of(case).has_arch:
        target["arch"] = arch or _ARCH_WITHOUT_A_GPU
        if not (arch or is_emulated):
            stating = "state one with --target='cuda -arch=sm_87'"
            warnings.append(
                f"built for {target['arch']}, since there is no GPU to query; {stating}"
            )
    cuda_toolkit.check_architecture(target["arch"], arch, nvcc)
    plain = target["arch"].rstrip("af")
    if plain != target["arch"] and DLIGHT not in case.level.without:
        warnings.append(
            f"DLight does not know {target['arch']}, so it uses no tensor cores; "
            f"use --target='cuda -arch={plain}'"
        )
    if nvcc is None and gpu is None:
        warnings.append("there is no nvcc, so the CUDA source was not compiled")
    elif nvcc is None and (lack := _why_nvcc_is_needed(session, case)):
        text = f"there is no nvcc to make device code, and {lack}"
        raise cuda_toolkit.no_device_code(text, cuda_toolkit.GET_NVCC)
    compiler = Nvcc(nvcc, session.has_fast_math(case), is_emulated) if nvcc else None
    versions = (*tooling.versions, *cuda_toolkit.identity_of(nvcc))
    return Tooling(target, Linking(tooling.linking.linker, compiler), versions, tuple(warnings))


def _why_nvcc_is_needed(session: Session, case: Case) -> str | None:
    """None if TVM can use NVRTC instead, which is possible only for a local GPU."""
    if not case.device.is_local or case.device.is_emulated_gpu:
        return "this device cannot compile source"
    if not session.has_fast_math(case):
        return "TVM always runs NVRTC with fast math"
    return session.tvm.nvrtc_problem
