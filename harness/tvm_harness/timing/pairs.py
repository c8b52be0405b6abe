"""Two builds of one case, and the leases that run them."""

import contextlib
from pathlib import Path

from tvm_harness.core.case import Case
from tvm_harness.core.device import DeviceFingerprint
from tvm_harness.core.record import Record
from tvm_harness.devices.lease import Device, Lease
from tvm_harness.devices.local import LocalDevice
from tvm_harness.steps.execute import request_for
from tvm_harness.steps.prepare import PreparedModel
from tvm_harness.steps.session import Session
from tvm_harness.workers.compiler.environment import TvmEnvironment
from tvm_harness.workers.log import Log


class OldBuild(Record, frozen=True):
    # None if it is no longer stored.
    library: Path | None
    # The TVM that runs it on this machine, if that is not the session's.
    tvm: TvmEnvironment | None = None
    # Of a baseline: its times and its memory, which are used if the library cannot be, its device,
    # and the digest of its library.
    samples: tuple[float, ...] = ()
    run_memory: int | None = None
    fingerprint: DeviceFingerprint | None = None
    digest: str | None = None
    # False if the model was replaced since, so that the old build may refuse the new inputs.
    is_of_this_model: bool = True

    def is_comparable_on(self, device: DeviceFingerprint) -> bool:
        """Stored samples need the same device. A paired comparison only needs to run the build."""
        if (was := self.fingerprint) is None or was == device:
            return True
        is_compatible = (was.machine, was.emulated) == (device.machine, device.emulated)
        return is_compatible and self.library is not None


class BuildPair(Record, frozen=True):
    session: Session
    case: Case
    model: PreparedModel
    library: Path
    # None if there is nothing to compare with.
    old: OldBuild | None
    log: Log

    @property
    def inputs(self) -> Path:
        return self.model.input_sets[0].inputs

    @property
    def has_two_runtimes(self) -> bool:
        """A board has one runtime for both builds. On this machine, each can have its own."""
        return bool(self.old and self.old.tvm and self.case.device.is_local)

    @property
    def old_device(self) -> Device:
        if self.has_two_runtimes and self.old and self.old.tvm:
            return LocalDevice(self.old.tvm, self.case.device)
        return self.session.devices.device(self.case.device)

    def lease_for_old(self, lease: Lease) -> contextlib.AbstractContextManager[Lease]:
        """`lease` is the new build's."""
        if not self.has_two_runtimes:
            return contextlib.nullcontext(lease)
        return self.old_device.hold(request_for(self.session, self.case, self.log))
