"""Calls a loaded model, and checks that it does not modify its inputs."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tvm
from tvm.runtime.vm import VirtualMachine

from tvm_harness.in_tvm.runtime.allocations import (
    AllocationWatcher,
    explain_refusal,
    watch_allocations,
)
from tvm_harness.in_tvm.runtime.values import outputs_of, to_tvm
from tvm_harness.wire.build_spec import WITHOUT_GRAPHS
from tvm_harness.wire.runs import ModelRun
from tvm_harness.wire.tensors import Value

_M_PERTURB = -6
# glibc fills new memory with the complement of these bytes. Both give large, finite numbers.
_FILLS = (0xAA, 0xB4)


class Caller:
    """Fills new memory with different garbage in each run, to reveal an output that is never
    written.
    """

    def __init__(
        self,
        machine: VirtualMachine,
        device: tvm.runtime.Device,
        output_count: int,
        read_handle: Callable[[Any], Any] | None = None,
        watch: AllocationWatcher = watch_allocations,
    ) -> None:
        self._machine, self._device, self._watch = machine, device, watch
        self._has_graphs = has_graphs(machine)
        self._output_count, self._read_handle = output_count, read_handle
        self._runs = 0
        self._last: Any = None

    def run(
        self, inputs: Sequence[Value], once_sent: Callable[[], None] = lambda: None
    ) -> ModelRun:
        arguments = [to_tvm(value, self._device) for value in inputs]
        once_sent()
        if self._has_graphs and not self._runs:
            # The first call records the graphs. A replay that did nothing would leave its values.
            self._call([to_tvm(_other_than(value), self._device) for value in inputs])
        with _filling_memory(_FILLS[self._runs % len(_FILLS)]):
            # Keep the previous result alive during the call, or TVM's pool would reuse its memory.
            self._last = self._call(arguments)
        self._runs += 1
        outputs = outputs_of(self._last, self._output_count, self._read_handle)
        kept = map(_is_kept, inputs, arguments)
        return ModelRun(outputs, tuple(place for place, same in enumerate(kept) if not same))

    def _call(self, arguments: list[Any]) -> Any:
        try:
            return self._machine["main"](*arguments)
        except RuntimeError as error:
            explain_refusal(error, self._machine, arguments, self._watch)
            raise


def has_graphs(machine: VirtualMachine) -> bool:
    """Whether the build replays its kernels as CUDA graphs."""
    with contextlib.suppress(AttributeError):
        return machine[WITHOUT_GRAPHS] is not None
    return False


def _other_than(value: Value) -> Value:
    """Every float differs. An integer may be an index, and only zero is sure to be valid."""
    if not isinstance(value, np.ndarray):
        return value
    is_float = "float" in value.dtype.name
    return np.asarray(value == 0).astype(value.dtype) if is_float else np.zeros_like(value)


def _is_kept(value: Value, argument: tvm.runtime.Tensor) -> bool:
    if isinstance(value, list):
        return all(map(_is_kept, value, argument))
    return value is None or np.asarray(argument.numpy()).tobytes() == value.tobytes()


@contextlib.contextmanager
def _filling_memory(fill: int) -> Iterator[None]:
    """This works only with glibc. Elsewhere, new memory has arbitrary contents."""
    tune = getattr(ctypes.CDLL(None), "mallopt", lambda *_: 0)
    tune(_M_PERTURB, fill)
    try:
        yield
    finally:
        tune(_M_PERTURB, 0)
