"""Finds out what an installation can do, by trying it."""

import os
import shutil

from msgspec.structs import replace

from tvm_harness.core.case import Case, Target
from tvm_harness.core.device import LOCAL, DeviceFingerprint, DeviceSpec
from tvm_harness.core.errors import HarnessError
from tvm_harness.core.record import Record
from tvm_harness.core.result import Outcome
from tvm_harness.devices.choosing import find_device
from tvm_harness.devices.rpc import RpcDevice
from tvm_harness.matrix.probe import probe_case
from tvm_harness.matrix.target_syntax import parse_target
from tvm_harness.steps.execute import on_device
from tvm_harness.steps.failures import Stop, step
from tvm_harness.steps.observe import observe
from tvm_harness.steps.session import Session
from tvm_harness.steps.tooling import CannotRunHere, check_runs_here
from tvm_harness.wire.jobs import CudaParts, ExamineCuda, ListQueues, Queue
from tvm_harness.wire.peers import GET_THE_GPU_PEER, ONNXRUNTIME_ON_CUDA
from tvm_harness.workers.compiler.cuda_toolkit import GET_NVCC, architectures, find_nvcc

_TOOLS = {
    "g++": ("link libraries", "install g++"),
    "aarch64-linux-gnu-g++": ("link for aarch64 boards", "install g++-aarch64-linux-gnu"),
    os.environ.get("TVM_NDK_CC", "$TVM_NDK_CC"): (
        "link for Android",
        "set TVM_NDK_CC to the NDK's clang",
    ),
    "qemu-aarch64": ("emulate an aarch64 board", "install qemu-user"),
}


class Capability(Record, frozen=True):
    what: str
    works: bool
    detail: str = ""


class Diagnosis(Record, frozen=True):
    versions: dict[str, str]
    abilities: list[Capability]
    problems: list[str]


class DeviceReport(Record, frozen=True):
    name: str
    target: str
    works: bool
    address: str | None = None
    queue: Queue | None = None
    fingerprint: DeviceFingerprint | None = None
    problem: str | None = None
    hint: str | None = None


def examine_device(session: Session, spec: DeviceSpec, target: Target) -> DeviceReport:
    report = DeviceReport(spec.name, target.text, works=False)
    case = probe_case(spec, target)
    for find_out in (_with_address, _with_queue, _with_a_run):
        found = find_out(session, case, report)
        if isinstance(found, Stop):
            return replace(report, problem=found.failure.message, hint=found.failure.hint)
        report = found
    return report


@step
def _with_address(session: Session, case: Case, report: DeviceReport) -> DeviceReport:
    if not isinstance(device := session.devices.device(case.device), RpcDevice):
        return report
    where = device.endpoint()
    key = device.spec.key
    kind = "tracker" if where.is_tracker else "server"
    host, port = where.address
    return replace(report, address=f"{kind} {host}:{port}" + (f", key {key}" if key else ""))


@step
def _with_queue(session: Session, case: Case, report: DeviceReport) -> DeviceReport:
    device = session.devices.device(case.device)
    if not (isinstance(device, RpcDevice) and device.endpoint().is_tracker):
        return report
    queues = session.tvm.ask(ListQueues(device.endpoint().address))
    return replace(report, queue=queues.get(device.spec.key or ""))


@step
def _with_a_run(session: Session, case: Case, report: DeviceReport) -> DeviceReport | Stop:
    check_runs_here(session, case)
    with session.log_for(case) as log:
        if failure := observe(session, case, log).failure:
            return Stop(failure)
        fingerprint = on_device(session, case, log, lambda lease: lease.fingerprint())
    return replace(report, works=True, fingerprint=fingerprint)


def diagnose(session: Session) -> Diagnosis:
    session.start()
    installed = session.tvm.installation
    abilities = []
    problems = session.tvm.problems
    for kind in ("llvm", "cuda", "opencl", "vulkan", "metal"):
        source_build = f"build TVM with USE_{kind.upper()}=ON, and give its Python as --tvm-python"
        compiles = kind in installed.generators
        abilities.append(
            Capability(f"compile for {kind}", compiles, "" if compiles else source_build)
        )
        if compiles:
            fault = _why_it_cannot_run(session, LOCAL, kind)
            abilities.append(Capability(f"run on {kind} here", fault is None, fault or ""))
    if not all(ability.works for ability in abilities[:2]):
        problems.append(f"a tiny model does not run on llvm: {abilities[1].detail}")
    cuda = session.tvm.ask(ExamineCuda())
    if cuda.has_gpu and (cause := _why_the_gpu_is_unusable(abilities)):
        problems.append(
            f"this machine has an NVIDIA GPU, but a tiny model does not run on it: {cause}"
        )
    abilities += _of_cuda(session, cuda) if "cuda" in installed.generators else []
    for library in ("cudnn", "cublas"):
        has_it = library in installed.libraries
        advice = "" if has_it else f"build TVM with USE_{library.upper()}=ON"
        abilities.append(Capability(f"call {library}", has_it, advice))
    for tool, (purpose, advice) in _TOOLS.items():
        path = shutil.which(tool)
        abilities.append(Capability(purpose, path is not None, path or advice))
    return Diagnosis(session.versions, abilities, problems)


def _why_the_gpu_is_unusable(abilities: list[Capability]) -> str | None:
    needed = [each for each in abilities if each.what in ("compile for cuda", "run on cuda here")]
    return next((each.detail for each in needed if not each.works), None)


def _of_cuda(session: Session, cuda: CudaParts) -> list[Capability]:
    abilities = [
        Capability(f"load CUDA's {part}", problem is None, problem or "")
        for part, problem in cuda.problems.items()
    ]
    abilities.append(_of_the_gpu_peer(session))
    if (nvcc := find_nvcc()) is None:
        return [*abilities, Capability("build CUDA device code", False, GET_NVCC)]
    known = architectures(nvcc) or ["none"]
    config = session.config
    options = replace(config.options, compile_only=True)
    building = replace(session, config=replace(config, options=options))
    failure = _failure_of(building, probe_case(LOCAL, parse_target("cuda")))
    detail = failure or f"{nvcc}, for {known[0]} to {known[-1]}"
    abilities.append(Capability("build CUDA device code", failure is None, detail))
    if failure is None:
        failure = _why_it_cannot_run(session, find_device("emulated-cuda", {}), "cuda")
        abilities.append(
            Capability("emulate a GPU", failure is None, failure or "--device=emulated-cuda")
        )
    return abilities


def _of_the_gpu_peer(session: Session) -> Capability:
    what = "time onnxruntime on a GPU"
    if session.peer is None:
        return Capability(what, False, GET_THE_GPU_PEER)
    try:
        return Capability(
            what, True, f"onnxruntime {session.peer.version_for(ONNXRUNTIME_ON_CUDA[0])}"
        )
    except HarnessError as error:
        return Capability(what, False, str(error))


def _why_it_cannot_run(session: Session, device: DeviceSpec, kind: str) -> str | None:
    case = probe_case(device, parse_target(kind))
    try:
        check_runs_here(session, case)
    except CannotRunHere as error:
        return error.reason
    except HarnessError as error:
        return str(error)
    return _failure_of(session, case)


def _failure_of(session: Session, case: Case) -> str | None:
    with session.log_for(case) as log:
        failure = observe(session, case, log).failure
    if failure is None or failure.outcome is Outcome.COMPILED:
        return None
    return "; ".join(filter(None, (failure.message, failure.hint)))
