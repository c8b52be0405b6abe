"""The description of an exported library, which its loaders read from `description.json`."""

from typing import Any

from tvm_harness.core.record import Record

FORMAT = 1


class SizeTerm(Record, frozen=True):
    """A number times the product of some symbolic sizes. A list of terms is their sum."""

    factor: int
    sizes: tuple[str, ...]


class Condition(Record, frozen=True):
    """The sum must not be negative, and must be a multiple of a number."""

    terms: tuple[SizeTerm, ...]
    multiple_of: int
    text: str


class IndexedTable(Record, frozen=True):
    node: str
    rows: tuple[SizeTerm, ...]
    # The place along the input's last axis, if only that place indexes these rows.
    column: int | None


class InputDescription(Record, frozen=True):
    name: str
    dtype: str
    shape: tuple[int | str, ...]
    tables: tuple[IndexedTable, ...]


class OutputDescription(Record, frozen=True):
    name: str
    # None for a sequence. In the shape, None is a size that no formula gives.
    dtype: str | None
    shape: tuple[int | str | None, ...] | None
    # Whether the library may return one of its own constants, which a loader must copy.
    may_be_stored: bool


class Interface(Record, frozen=True):
    """What a graph takes and gives."""

    inputs: tuple[InputDescription, ...]
    outputs: tuple[OutputDescription, ...]
    conditions: tuple[Condition, ...]
    sizes_depend_on_values: bool
    # The nodes whose indices are computed from the inputs in a way that a loader cannot follow.
    unchecked_indices: tuple[str, ...]
    # The symbolic sizes that leave no output empty if they are zero, such as a cache's length.
    may_be_zero: tuple[str, ...]


class RequiredHardware(Record, frozen=True):
    machine: str
    # As /proc/cpuinfo names them.
    cpu_flags: tuple[str, ...]
    # TVM's name for the device, and DLPack's number for it.
    device: str
    device_type: int
    # The major and the minor version. It is empty unless the library has CUDA's machine code.
    compute_capability: tuple[int, ...]


class Description(Record, frozen=True):
    format: int
    library: str
    inputs: tuple[InputDescription, ...]
    outputs: tuple[OutputDescription, ...]
    conditions: tuple[Condition, ...]
    sizes_depend_on_values: bool
    hardware: RequiredHardware
    runtime_functions: tuple[str, ...]
    built_with: dict[str, Any]
