"""Devices whose tracker and server the harness starts itself, on free loopback ports."""

import contextlib
import shutil
import threading
from collections.abc import Callable
from pathlib import Path

import msgspec

from tvm_harness.core.device import DeviceSpec
from tvm_harness.core.errors import InfrastructureError
from tvm_harness.devices.choosing import Endpoint
from tvm_harness.devices.rpc import RpcDevice
from tvm_harness.wire.jobs import HostServer, HostTracker
from tvm_harness.workers.compiler.environment import TvmEnvironment
from tvm_harness.workers.log import Log
from tvm_harness.workers.worker import GENEROUS, Worker, WorkerFailed

_HOST = "127.0.0.1"
ON_QEMU = ("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu")


class HostedDevice(RpcDevice):
    """The tracker and the servers are children of workers, and end with them."""

    def __init__(
        self,
        tvm: TvmEnvironment,
        spec: DeviceSpec,
        arm_server: Callable[[], Path] | None = None,
        servers: int = 1,
    ) -> None:
        super().__init__(tvm, msgspec.structs.replace(spec, key=spec.name))
        self._arm_server, self._servers = arm_server, servers
        self._lock = threading.Lock()
        self._running = contextlib.ExitStack()
        self._port: int | None = None

    def endpoint(self) -> Endpoint:
        with self._lock:
            self._port = self._port or self._start()
        return Endpoint((_HOST, self._port), is_tracker=True)

    def close(self) -> None:
        self._running.close()
        self._port = None

    def _start(self) -> int:
        command = None
        if self._arm_server is not None:
            if shutil.which("qemu-aarch64") is None:
                raise InfrastructureError("qemu-aarch64 is not on PATH; install Debian's qemu-user")
            command = (*ON_QEMU, str(self._arm_server()))
        try:
            port = self._start_tracker()
            for _ in range(self._servers):
                self._worker(self._tvm).call(HostServer(port, self.spec.name, command))
        except WorkerFailed as failed:
            self._running.close()
            raise InfrastructureError(f"{self.spec.name} cannot start: {failed}") from None
        return port

    def _start_tracker(self) -> int:
        with contextlib.suppress(WorkerFailed):
            return self._worker(self._tvm).call(HostTracker())
        # The tracker needs tornado. Our environment has it, but the one under test may not.
        ours = TvmEnvironment.at(None)
        self._running.callback(ours.close)
        return self._worker(ours).call(HostTracker())

    def _worker(self, tvm: TvmEnvironment) -> Worker:
        with Log() as log:
            return self._running.enter_context(tvm.worker(log, GENEROUS))
