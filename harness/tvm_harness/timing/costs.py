"""Measures what a build costs besides its latency, and decides when such a cost has grown."""

from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec.structs import replace

from tvm_harness.core.measurement import Measurement
from tvm_harness.core.record import Record
from tvm_harness.core.result import BuildInfo
from tvm_harness.core.units import format_bytes, format_seconds
from tvm_harness.devices.lease import Device, Lease
from tvm_harness.steps.execute import request_for
from tvm_harness.timing.pairs import BuildPair

# The heap and transparent huge pages make the memory of one build vary by about this much.
_MEMORY_SLACK = 4 * 2**20
# Compiling shares the machine with other cases, so only a large growth means anything.
_TIME_FACTOR, _TIME_SLACK = 2.0, 2.0
_COMPILER_FACTOR, _COMPILER_SLACK = 1.5, 128 * 2**20


class StartUp(Record, frozen=True):
    load_seconds: float
    first_run_seconds: float
    # The bytes that stay allocated for its weights and buffers, and the most while it was loading.
    run_memory: int | None
    peak_memory: int | None


class CompileCost(Record, frozen=True):
    seconds: float
    memory: int

    @classmethod
    def of(cls, build: BuildInfo) -> "CompileCost":
        return cls(build.compile_seconds, build.peak_memory)


def start_up(lease: Lease, library: Path, inputs: Path) -> StartUp:
    """The lease must be new. TVM's pools keep all that a run allocates, so one run shows it."""
    before = lease.memory()
    load_seconds = lease.load("model", library)
    lease.bind_inputs("model", inputs)
    (first_run_seconds,) = lease.sample("model", 0, 1, 1).seconds
    after = lease.memory()
    held = None
    peak = None
    if before and after:
        peak = max(after.peak - before.now, 0)
        if before.allocated is not None and after.allocated is not None:
            held = max(after.allocated - before.allocated, 0)
    return StartUp(load_seconds, first_run_seconds, held, peak)


def with_run_memory(
    pair: BuildPair, measured: Measurement, note: Callable[[str], None]
) -> Measurement:
    """Add the memory of a run, and its growth since the old build."""
    if measured.fingerprint.emulated and not measured.fingerprint.gpu:
        return measured  # the figure would include the emulator's own memory
    session, old = pair.session, pair.old

    def memory_of(library: Path, device: Device) -> int | None:
        request = request_for(session, pair.case, pair.log)
        return device.use(request, lambda lease: start_up(lease, library, pair.inputs)).run_memory

    device = session.devices.device(pair.case.device)
    now = memory_of(pair.library, device)
    if old is None or measured.ratio is None or measured.is_identical:
        return replace(measured, run_memory=now)
    threshold = session.config.project.settings.latency.memory_threshold
    was = old.run_memory if old.fingerprint == measured.fingerprint else None
    # The stored figure may be from another runtime, so it fails a build only if nothing else can.
    if old.library and (was is None or _memory_growth(was, now, threshold)):
        was = memory_of(old.library, pair.old_device)
    if was is None or now is None:
        note("the memory of a run was not compared, because one build's is unknown")
    elif _memory_growth(was, now, threshold):
        # A process's resident memory varies a little, so a growth must show twice.
        now = min(now, memory_of(pair.library, device) or now)
    growth = tuple(filter(None, [_memory_growth(was, now, threshold)]))
    return replace(measured, run_memory=now, growth=growth)


def _memory_growth(before: int | None, after: int | None, threshold: float) -> str | None:
    if before is None or after is None or after <= before * (1 + threshold) + _MEMORY_SLACK:
        return None
    return f"the memory of a run grew from {format_bytes(before)} to {format_bytes(after)}"


def compile_growth(before: CompileCost, after: CompileCost) -> Iterator[str]:
    if after.seconds > max(before.seconds * _TIME_FACTOR, before.seconds + _TIME_SLACK):
        times = map(format_seconds, (before.seconds, after.seconds))
        yield "the compile time grew from {} to {}".format(*times)
    if after.memory > max(before.memory * _COMPILER_FACTOR, before.memory + _COMPILER_SLACK):
        sizes = map(format_bytes, (before.memory, after.memory))
        yield "the compiler's memory grew from {} to {}".format(*sizes)
