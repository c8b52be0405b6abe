"""Distinguishes a build that asks for an impossible size from a GPU that is short of memory.

The driver gives the same error for both, and TVM's message does not have the size.
"""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Callable
from typing import Any

from tvm.runtime.vm import VirtualMachine

# It instruments the machine, and gives a function that reads the bytes of its latest allocation.
AllocationWatcher = Callable[[VirtualMachine], Callable[[], int]]

_REFUSAL = re.compile("out of memory|CL_INVALID_BUFFER_SIZE|CL_MEM_OBJECT_ALLOCATION_FAILURE")
_MOST_TENSOR_BYTES = 2**40


def watch_allocations(machine: VirtualMachine) -> Callable[[], int]:
    sizes = [0]

    def note(_function: Any, name: str, _is_before: bool, _result: Any, *arguments: Any) -> None:
        if name == "vm.builtin.alloc_storage":
            sizes.append(math.prod(arguments[1]))

    machine.set_instrument(note)
    return lambda: sizes[-1]


def explain_refusal(
    error: RuntimeError, machine: VirtualMachine, arguments: list[Any], watch: AllocationWatcher
) -> None:
    """Repeat a call that ran out of memory, and reword its error if the build is at fault."""
    if not _REFUSAL.search(str(error)):
        return
    latest_size = watch(machine)
    with contextlib.suppress(RuntimeError):
        machine["main"](*arguments)
    size = latest_size()
    if not 0 <= size <= _MOST_TENSOR_BYTES:
        error.args = (f"the build tries to allocate {size} bytes for one tensor",)
