"""The public objects behind the device fixtures. They use a worker, and do not import TVM."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from tvm_harness.core.case import Case
from tvm_harness.core.device import DeviceFingerprint
from tvm_harness.core.errors import HarnessError, InfrastructureError, UsageError
from tvm_harness.devices.lease import Lease
from tvm_harness.steps.execute import on_device
from tvm_harness.steps.failures import Stop, step
from tvm_harness.steps.observation import Observation
from tvm_harness.steps.session import Session
from tvm_harness.wire import tensors
from tvm_harness.wire.jobs import ListQueues, Queue
from tvm_harness.wire.tensors import Value
from tvm_harness.wire.words import nearest
from tvm_harness.workers.compiler.environment import TvmEnvironment

T = TypeVar("T")


class Tracker:
    """An RPC tracker."""

    def __init__(self, tvm: TvmEnvironment, host: str, port: int) -> None:
        self._tvm = tvm
        self.host = host
        self.port = port

    def queues(self) -> dict[str, Queue]:
        """For each key that has a board: how many boards, free boards and pending requests."""
        return self._tvm.ask(ListQueues((self.host, self.port)))


class LeasedDevice:
    """A device that is reserved until the test ends."""

    def __init__(self, name: str, lease: Lease) -> None:
        self.name = name
        self._lease = lease

    @property
    def fingerprint(self) -> DeviceFingerprint:
        return or_raise(step(self._lease.fingerprint)())


class CompiledModel:
    """A case's build, which can be run on inputs of your own."""

    def __init__(
        self, session: Session, case: Case, built: Observation, held: Lease | None
    ) -> None:
        assert built.model is not None
        assert built.build is not None
        self._session, self._case, self._held = session, case, held
        model, first = built.model, built.model.input_sets[0]
        names = [each.name for each in model.original.info.inputs]
        self.library: Path = built.build.library
        self.inputs = dict(zip(names, tensors.read(first.inputs), strict=True))
        self.reference = dict(zip(model.criteria.names, tensors.read(first.expected), strict=False))

    def run(self, inputs: Mapping[str, Any] | None = None) -> dict[str, Value]:
        """The outputs by name. Inputs that are not given keep the values in `inputs`."""
        for name in inputs or {}:
            if name not in self.inputs:
                raise UsageError(f"the model has no input {name!r}; {nearest(name, self.inputs)}")
        values = list({**self.inputs, **(inputs or {})}.values())
        return dict(zip(self.reference, or_raise(self._execute(values)), strict=True))

    @step
    def _execute(self, values: list[Value]) -> list[Value]:
        def work(lease: Lease) -> list[Value]:
            lease.load("model", self.library)
            return lease.execute("model", values, len(self.reference)).outputs

        if self._held is not None:
            return work(self._held)
        with self._session.log_for(self._case) as log:
            return on_device(self._session, self._case, log, work)


def or_raise(found: T | Stop) -> T:
    """Return a step's result, or raise its failure as an error."""
    if not isinstance(found, Stop):
        return found
    failure = found.failure
    kind = HarnessError if failure.outcome.is_defect else InfrastructureError
    hint = f"; {failure.hint}" if failure.hint else ""
    raise kind(f"{failure.outcome}: {failure.message}{hint}")
