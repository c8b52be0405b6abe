"""Reads what bundles of formats 1 and 2 store in another form."""

from pathlib import Path

from msgspec.structs import replace

from tvm_harness.core.bundle import Bundle
from tvm_harness.core.record import Record
from tvm_harness.store import files
from tvm_harness.wire.arithmetic import Arithmetic


class _ArithmeticFlags(Record, frozen=True):
    narrowed_to: str | None = None
    has_fast_math: bool = False
    has_opencl_math: bool = False

    @property
    def arithmetic(self) -> Arithmetic:
        if self.has_fast_math:
            return Arithmetic(self.narrowed_to, "fast-math")
        if self.has_opencl_math:
            return Arithmetic(self.narrowed_to, "opencl")
        return Arithmetic(self.narrowed_to)


class _IndexWithFlags(Record, frozen=True):
    cases: tuple[_ArithmeticFlags, ...]


def with_arithmetic_records(bundle: Bundle, index: Path) -> Bundle:
    stored = files.read_json(index, _IndexWithFlags, bundle.format).cases
    pairs = zip(bundle.cases, stored, strict=True)
    cases = tuple(replace(case, arithmetic=flags.arithmetic) for case, flags in pairs)
    return replace(bundle, cases=cases)
