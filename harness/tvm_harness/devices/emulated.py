"""The emulated GPU: TVM's own CUDA runtime on the emulated driver, in a worker or behind RPC."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tvm_harness.core.device import DeviceSpec
from tvm_harness.core.result import Failure, FailureError, Outcome
from tvm_harness.devices.hosted import HostedDevice
from tvm_harness.devices.lease import Lease, LeaseRequest
from tvm_harness.devices.local import LocalDevice
from tvm_harness.devices.rpc import GRACE_SECONDS
from tvm_harness.emulator.interface import REPORTS, Kind, Report, take_reports
from tvm_harness.workers.compiler.environment import TvmEnvironment
from tvm_harness.workers.compiler.native_tools import NativeTools
from tvm_harness.workers.log import Log
from tvm_harness.workers.worker import WorkerFailed

NO_TIMINGS = "the emulated GPU takes no timings"
_MAX_REPORTS = 8


class _Driver:
    """A TVM environment that loads the emulated driver, and the folder for the driver's reports."""

    def __init__(self, tvm: TvmEnvironment, native: NativeTools) -> None:
        variables = native.emulator_variables()
        self._reports = Path(tempfile.mkdtemp(prefix="tvm-harness-emulator-"))
        variables = tvm.variables | variables | {REPORTS: str(self._reports)}
        self.tvm = TvmEnvironment(tvm.python, variables)

    def close(self) -> None:
        self.tvm.close()
        shutil.rmtree(self._reports, ignore_errors=True)

    @contextlib.contextmanager
    def collecting_reports(self, process_groups: str, log: Log) -> Iterator[None]:
        """A limitation of the emulator ends the lease, and is not blamed on TVM."""
        try:
            yield
        except WorkerFailed as failed:
            if failed.worker_error.how == "timeout":
                text = (
                    f"{failed.worker_error.text}; the emulator is slow, so this may not be a hang"
                )
                failure = Failure(Outcome.UNSUPPORTED, "run", text, hint=failed.worker_error.hint)
                raise FailureError(failure) from None
            raise
        finally:
            _pass_on(take_reports(self._reports.glob(process_groups)), log)


class EmulatedGpu(LocalDevice):
    """Its contexts are not kept, since they cost nothing to open."""

    def __init__(self, tvm: TvmEnvironment, spec: DeviceSpec, native: NativeTools) -> None:
        self._driver = _Driver(tvm, native)
        self.tvm = self._driver.tvm
        super().__init__(self.tvm, spec)

    @contextlib.contextmanager
    def hold(self, request: LeaseRequest) -> Iterator[Lease]:
        with (
            super().hold(request) as lease,
            self._driver.collecting_reports(str(lease.process_group), request.log),
        ):
            yield lease

    def close(self) -> None:
        self._driver.close()


class HostedEmulatedGpu(HostedDevice):
    def __init__(self, tvm: TvmEnvironment, spec: DeviceSpec, native: NativeTools) -> None:
        self._driver = _Driver(tvm, native)
        super().__init__(self._driver.tvm, spec)

    @contextlib.contextmanager
    def hold(self, request: LeaseRequest, grace: float = GRACE_SECONDS) -> Iterator[Lease]:
        # Its one server serves one lease at a time.
        with (
            super().hold(request, grace) as lease,
            self._driver.collecting_reports("*", request.log),
        ):
            yield lease

    def close(self) -> None:
        super().close()
        self._driver.close()


def _pass_on(reports: list[Report], log: Log) -> None:
    for report in reports:
        if report.kind is Kind.LACK:
            where = f", which kernel {report.kernel} uses" if report.kernel else ""
            text = f"the emulated GPU lacks {report.text}{where}"
            raise FailureError(Failure(Outcome.UNSUPPORTED, "run", text))
        if report.kind is Kind.BROKEN:
            text = f"the emulated GPU itself failed, not TVM: {report.text}"
            raise FailureError(Failure(Outcome.DEVICE_ERROR, "run", text))
    reports.sort(key=lambda report: report.kind is not Kind.ERROR)
    for report in reports[:_MAX_REPORTS]:
        kind = "" if report.kind is Kind.ERROR else f"{report.kind.value} in "
        where = f"{kind}kernel {report.kernel}: " if report.kernel else ""
        log.from_the_device.append(where + report.text)
    if len(reports) > _MAX_REPORTS:
        log.from_the_device.append(f"and {len(reports) - _MAX_REPORTS} more overruns or races")
