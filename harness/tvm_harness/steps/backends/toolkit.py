"""What turns a build's kernels into machine code, for the kinds of target that need little."""

from typing import Any

from msgspec.structs import replace

from tvm_harness.core.case import Case
from tvm_harness.core.record import Record
from tvm_harness.steps.session import Session
from tvm_harness.wire.build_spec import Linking
from tvm_harness.wire.jobs import Hardware


class Tooling(Record, frozen=True):
    """Everything that determines a library, except the model, the level and TVM."""

    target: dict[str, Any]
    linking: Linking
    versions: tuple[str, ...]
    warnings: tuple[str, ...]


class Toolkit:
    """TVM generates all the machine code itself."""

    def __init__(self, session: Session, case: Case) -> None:
        self._session = session
        self._case = case

    def complete(self, tooling: Tooling, device: Hardware | None) -> Tooling:
        """`device` is None if it was not asked."""
        return tooling

    def script_set_up(self) -> str:
        """The source that a standalone script runs before it imports TVM."""
        return ""

    def plain_variables(self) -> dict[str, str]:
        """The environment variables with which plain TVM builds for the case's device."""
        return {}


class DriverToolkit(Toolkit):
    """The library has the kernels' source, and the device's driver compiles it."""

    def complete(self, tooling: Tooling, device: Hardware | None) -> Tooling:
        if device is not None:
            return tooling
        warning = (
            f"{tooling.target['kind']} kernels are exported as source, which no compiler checked"
        )
        return replace(tooling, warnings=(*tooling.warnings, warning))
