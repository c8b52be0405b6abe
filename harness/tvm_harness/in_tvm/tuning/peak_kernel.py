"""Writes the kernels that measure a GPU's peak arithmetic and memory bandwidth."""

import tvm
from tvm import s_tir, te

from tvm_harness.in_tvm.tvm_types import PrimExpr
from tvm_harness.wire import jobs

# Independent sums, so that no instruction waits for the one before it.
_SUMS = 8
_THREADS_IN_A_BLOCK = 256


def write_peak_kernel(job: jobs.WritePeakKernel) -> None:
    source = te.placeholder((job.elements,), "float32")

    def element(index: PrimExpr) -> PrimExpr:
        value = source[index]
        sums = [value + number for number in range(_SUMS)]
        for _ in range(job.multiply_adds // _SUMS):
            sums = [each * value + value for each in sums]
        return sum(sums[1:], sums[0]) if job.multiply_adds else value

    result = te.compute((job.elements,), element, name="result")
    schedule = s_tir.Schedule(te.create_prim_func([source, result]))
    (loop,) = schedule.get_loops("result")
    blocks, threads = schedule.split(loop, [None, _THREADS_IN_A_BLOCK])
    schedule.bind(blocks, "blockIdx.x")
    schedule.bind(threads, "threadIdx.x")
    job.file.write_text(tvm.ir.save_json(schedule.mod))
