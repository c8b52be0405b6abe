"""The devices of one session, each opened once."""

import threading
from functools import cache, partial

from tvm_harness.core.device import SELF_HOSTED, DeviceSpec
from tvm_harness.devices.emulated import EmulatedGpu, HostedEmulatedGpu
from tvm_harness.devices.fingerprint import fingerprint_of
from tvm_harness.devices.gpu_contexts import GpuContexts
from tvm_harness.devices.gpu_queue import share_needed
from tvm_harness.devices.hosted import HostedDevice
from tvm_harness.devices.lease import Device, LeaseRequest
from tvm_harness.devices.local import LocalDevice
from tvm_harness.devices.rpc import RpcDevice
from tvm_harness.wire.jobs import Hardware, ResolvedTarget
from tvm_harness.wire.system import this_system
from tvm_harness.workers.compiler.environment import TvmEnvironment
from tvm_harness.workers.compiler.native_tools import NativeTools
from tvm_harness.workers.log import Log
from tvm_harness.workers.worker import Limits

# A server on loopback serves one lease at a time, so a large machine needs several.
_CASES_FOR_A_SERVER = 4


class DevicePool:
    def __init__(
        self, tvm: TvmEnvironment, native: NativeTools, limits: Limits, at_once: int
    ) -> None:
        self._servers = max(at_once // _CASES_FOR_A_SERVER, 1)
        self._tvm = tvm
        self._native = native
        self._limits = limits
        self._devices: dict[tuple[object, ...], Device] = {}
        self._hardware: dict[tuple[object, ...], Hardware] = {}
        self._lock = threading.Lock()
        self.gpu_contexts = GpuContexts()

    def close(self) -> None:
        self.gpu_contexts.close_idle()
        for device in list(self._devices.values()):
            device.close()

    def device(self, spec: DeviceSpec) -> Device:
        with self._lock:
            # Tuning uses a shorter session timeout than other cases on the same device.
            if (key := (spec.name, spec.session_timeout, spec.threads)) not in self._devices:
                self._devices[key] = self._open(spec)
            return self._devices[key]

    def local_tvm_for(self, spec: DeviceSpec) -> TvmEnvironment:
        """The TVM in which a script on this machine stands in for that device."""
        device = self.device(spec) if spec.is_local else None
        return device.tvm if isinstance(device, EmulatedGpu) else self._tvm

    def request(
        self, spec: DeviceSpec, target: ResolvedTarget, log: Log, weight_bytes: int = 0
    ) -> LeaseRequest:
        probe = cache(partial(self._native.probe, spec, target.triple))
        if not spec.is_local:
            probe()  # a missing cross compiler must not cost a lease
        known = self.known_hardware(spec, target)
        share = share_needed(weight_bytes, known.gpu_bytes if known else 0)
        return LeaseRequest(target.backend, log, self._limits, probe, gpu_share=share)

    def known_hardware(self, spec: DeviceSpec, target: ResolvedTarget) -> Hardware | None:
        """What the device has reported, if it has been asked."""
        return self._hardware.get(_hardware_key(spec, target))

    def is_emulated(self, spec: DeviceSpec, target: ResolvedTarget) -> bool:
        """According to its settings, or to the hardware that it reported."""
        known = self.known_hardware(spec, target)
        return fingerprint_of(known, spec.emulated).emulated if known else spec.emulated

    def is_this_machine(self, spec: DeviceSpec, target: ResolvedTarget) -> bool:
        """A loopback address can be a tunnel to a phone, so the CPUs are compared too."""
        if spec.is_local or not self.device(spec).shares_this_machine:
            return spec.is_local
        there = fingerprint_of(self.hardware(spec, target), spec.emulated)
        here = fingerprint_of(
            Hardware(this_system(), there.threads, there.gpu, None), emulated=False
        )
        return there.emulated or there == here

    def hardware(self, spec: DeviceSpec, target: ResolvedTarget) -> Hardware:
        if (key := _hardware_key(spec, target)) not in self._hardware:
            with Log() as log:
                request = self.request(spec, target, log)
                self._hardware[key] = self.device(spec).use(request, lambda lease: lease.hardware())
        return self._hardware[key]

    def _open(self, spec: DeviceSpec) -> Device:
        if spec.is_emulated_gpu:
            kind = EmulatedGpu if spec.is_local else HostedEmulatedGpu
            return kind(self._tvm, spec, self._native)
        if spec.is_local:
            return LocalDevice(self._tvm, spec, self.gpu_contexts)
        if spec.preset in SELF_HOSTED and not (spec.tracker or spec.server):
            arm_server = partial(self._native.arm_server, spec)
            return HostedDevice(
                self._tvm,
                spec,
                arm_server if spec.preset == "qemu-aarch64" else None,
                self._servers,
            )
        return RpcDevice(self._tvm, spec)


def _hardware_key(spec: DeviceSpec, target: ResolvedTarget) -> tuple[object, ...]:
    return spec.name, spec.threads, target.kind, target.triple
