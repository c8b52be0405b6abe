"""Loads exported libraries on a device, here or over RPC, and runs them."""

import contextlib
import gc
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import tvm
import tvm_ffi
from tvm import relax

from tvm_harness.in_tvm.backends.base import DeviceReader
from tvm_harness.in_tvm.backends.table import reader_of
from tvm_harness.in_tvm.runtime import remote
from tvm_harness.in_tvm.runtime.calling import Caller
from tvm_harness.in_tvm.runtime.threads import allow_several_threads, set_threads
from tvm_harness.in_tvm.runtime.values import to_tvm
from tvm_harness.wire import jobs, tensors
from tvm_harness.wire.backends import BACKENDS
from tvm_harness.wire.runs import THREADS_VARIABLE
from tvm_harness.wire.system import this_system
from tvm_harness.wire.tensors import Value
from tvm_harness.wire.worker_errors import Cause, JobError

device: tvm.runtime.Device = None
libraries: dict[str, tvm.runtime.Module] = {}
machines: dict[str, relax.VirtualMachine] = {}
_callers: dict[str, Caller] = {}
_reader: DeviceReader
_allocator, _pool_size = "pooled", 1


def open_device(job: jobs.OpenDevice) -> None:
    global device, _reader, _allocator
    remote.begin("connect")
    if job.needs_threads:
        allow_several_threads()
    _allocator = "naive" if job.without_pool else "pooled"
    device = (remote.session or tvm).device(BACKENDS[job.kind].device, 0)
    _reader = reader_of(job.kind, device)
    _reader.check(_function, is_local=remote.session is None)
    if job.threads is not None:
        _start_threads(job.threads)


def release_device(_: jobs.ReleaseDevice) -> None:
    device.sync()
    for loaded in (_callers, machines, libraries):
        loaded.clear()
    gc.collect()
    _function("vm.builtin.memory_manager.clear")()
    device.sync()


def _start_threads(count: int) -> None:
    global _pool_size
    _pool_size = count
    if (started := set_threads(count, _function, _pool_size)) != count:
        text = f"its runtime gives {started} of the {count} threads that were asked for"
        raise JobError(
            Cause.DEVICE, text, f"set {THREADS_VARIABLE}={count} where its server starts"
        )


def change_threads(job: jobs.SetThreads) -> int:
    return set_threads(job.count, _function, _pool_size)


def identify(job: jobs.Identify) -> jobs.Hardware:
    system = this_system() if job.probe is None else str(load_probe(job.probe)["identify"]())
    remote.begin("connect", 60)
    return _reader.describe(system, _function("runtime.NumThreads")())


def read_memory(job: jobs.ReadMemory) -> jobs.Memory | None:
    return _reader.memory(lambda: load_probe(job.probe))


def load_library(library: Path) -> tvm.runtime.Module:
    remote.begin("load", None)
    if remote.session is None:
        return tvm.runtime.load_module(str(library))
    return remote.load_uploaded(*remote.upload(library))


@cache
def load_probe(probe: Path) -> tvm.runtime.Module:
    try:
        return load_library(probe)
    except RuntimeError as error:
        if remote.session is not None:
            raise  # it may be a lost connection, which is retried
        raise JobError(Cause.DEVICE, f"the harness's timer cannot be loaded: {error}") from None


def load(job: jobs.Load) -> float:
    remote.begin("load", None)
    uploaded = remote.session and remote.upload(job.library)
    started = time.perf_counter()
    libraries[job.name] = remote.load_uploaded(*uploaded) if uploaded else load_library(job.library)
    machines[job.name] = new_machine(job.name)
    _callers.pop(job.name, None)
    return time.perf_counter() - started


def new_machine(name: str) -> relax.VirtualMachine:
    return relax.VirtualMachine(libraries[name], device, _allocator)


def execute(job: jobs.Execute) -> tuple[int, ...]:
    if job.name not in _callers:
        _callers[job.name] = _new_caller(job)
    run = _callers[job.name].run(_read_inputs(job.inputs), lambda: remote.begin("run", None))
    tensors.write(job.outputs, run.outputs)
    return run.overwritten


def _new_caller(job: jobs.Execute) -> Caller:
    if remote.session is None:
        return Caller(machines[job.name], device, job.output_count)

    def watch_with_the_probe(machine: relax.VirtualMachine) -> Callable[[], int]:
        """RPC cannot call back into Python."""
        assert job.probe is not None
        probe = load_probe(job.probe)
        remote.begin("run", None)
        probe["watch_allocations"](machine.module, probe)
        return lambda: int(probe["latest_allocation"]())

    return Caller(machines[job.name], device, job.output_count, _open_handle, watch_with_the_probe)


def send_inputs(inputs: Path) -> list[tvm.runtime.Tensor]:
    return [to_tvm(value, device) for value in _read_inputs(inputs)]


def _read_inputs(inputs: Path) -> list[Value]:
    remote.begin_upload(inputs.stat().st_size)
    values = tensors.read(inputs)
    if remote.session is not None and any(isinstance(value, list) for value in values):
        raise JobError(Cause.UNSUPPORTED, "the harness cannot send a sequence over RPC")
    return values


def _function(name: str) -> tvm_ffi.Function:
    if remote.session is None:
        return tvm.get_global_func(name, allow_missing=True)
    with contextlib.suppress(AttributeError):
        return remote.session.get_function(name)
    return None


def _open_handle(handle: tvm_ffi.Object) -> Any:
    """Read a remote tuple or shape.

    TVM's stateful call could too, but it runs on copies of the inputs.
    """
    try:
        size = _function("ffi.ArraySize")(handle)
    except tvm.error.RPCError:
        return _remote_shape(handle)
    return tuple(_function("ffi.ArrayGetItem")(handle, index) for index in range(size))


def _remote_shape(handle: tvm_ffi.Object) -> Value:
    """A shape stays on the server, and is read one size at a time."""
    size, element = (_function(f"rpc.testing.GetShape{part}") for part in ("Size", "Elem"))
    if size is None:
        raise JobError(Cause.UNSUPPORTED, "this device's runtime cannot return a shape output")
    return np.array([element(handle, index) for index in range(size(handle))], np.int64)
