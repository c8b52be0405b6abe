"""Exports a build and runs it as the harness does, for the standalone scripts."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import tvm
from tvm import relax

from tvm_harness.in_tvm.runtime.calling import Caller
from tvm_harness.in_tvm.runtime.threads import may_use_threads, set_threads
from tvm_harness.wire.runs import ModelRun, each_run
from tvm_harness.wire.tensors import Value
from tvm_harness.wire.worker_errors import Position


def export_only(executable: relax.VMExecutable, announce: Callable[[Position], None]) -> None:
    """Nothing is linked, so this also works for another machine's target."""
    announce(Position("export"))
    with tempfile.TemporaryDirectory() as folder:
        executable.export_library(f"{folder}/model.tar")


def export_and_run(
    executable: relax.VMExecutable,
    device: tvm.runtime.Device,
    input_sets: Sequence[list[Value]],
    output_count: int,
    repeats: int,
    announce: Callable[[Position], None],
) -> Iterator[tuple[int, ModelRun]]:
    """Some defects show only in a library."""
    with tempfile.TemporaryDirectory() as folder:
        announce(Position("export"))
        library = Path(folder, "model.so")
        executable.export_library(str(library))
        yield from load_and_run(library, device, input_sets, output_count, repeats, announce)


def load_and_run(
    library: Path,
    device: tvm.runtime.Device,
    input_sets: Sequence[list[Value]],
    output_count: int,
    repeats: int,
    announce: Callable[[Position], None],
) -> Iterator[tuple[int, ModelRun]]:
    """Yield each run with the index of its input set."""
    threading = set_threads if may_use_threads(library.read_bytes()) else None
    announce(Position("load"))
    machine = relax.VirtualMachine(tvm.runtime.load_module(str(library)), device)
    caller = Caller(machine, device, output_count)
    is_optional = [False] * len(input_sets)
    announce(Position("run"))
    yield from each_run(lambda n: caller.run(input_sets[n]), is_optional, 0, threading, repeats)
