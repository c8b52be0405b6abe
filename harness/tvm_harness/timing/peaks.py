"""Measures a GPU's peaks with two kernels. A CPU's come from the probe library."""

from pathlib import Path

from tvm_harness.core.case import Case
from tvm_harness.steps.execute import on_device
from tvm_harness.steps.failures import Stop, step
from tvm_harness.steps.session import Session
from tvm_harness.steps.tooling import choose_tooling
from tvm_harness.wire.jobs import BuildCandidate, KernelArguments, Peaks, WritePeakKernel
from tvm_harness.workers.log import Log

# More than a GPU's cache holds, and enough arithmetic to hide reading and writing it.
_ELEMENTS, _MULTIPLY_ADDS = 2**24, 1024
_BYTES_FOR_AN_ELEMENT = 8


def gpu_peaks(session: Session, case: Case, log: Log, elements: int = _ELEMENTS) -> Peaks | None:
    computing = _time_kernel(session, case, elements, _MULTIPLY_ADDS, log)
    copying = _time_kernel(session, case, elements, 0, log)
    if isinstance(computing, Stop) or isinstance(copying, Stop):
        return None
    return Peaks(
        2 * _MULTIPLY_ADDS * elements / computing, _BYTES_FOR_AN_ELEMENT * elements / copying
    )


@step
def _time_kernel(
    session: Session, case: Case, elements: int, multiply_adds: int, log: Log
) -> float | Stop:
    if isinstance(tooling := choose_tooling(session, case, to_run=True), Stop):
        return tooling

    def build(folder: Path) -> None:
        with session.tvm.worker(log, session.config.limits) as worker:
            worker.call(WritePeakKernel(elements, multiply_adds, file := worker.scratch / "kernel"))
            worker.call(BuildCandidate(file, tooling.target, folder / "kernel.so", tooling.linking))

    key = (session.tvm.installation.identity, tooling, elements, multiply_adds)
    library = session.cache.get("native", key, type(None), build).folder / "kernel.so"
    arguments = KernelArguments(("float32",) * 2, ((elements,),) * 2)
    return on_device(session, case, log, lambda lease: lease.time_candidate(library, arguments))
