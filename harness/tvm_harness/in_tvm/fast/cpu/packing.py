"""The pass that lowers convolutions and matrix products to kernels that read packed weights."""

from functools import partial

from tvm import IRModule
from tvm.target import Target

from tvm_harness.in_tvm.fast.calls import rewrite_calls
from tvm_harness.in_tvm.fast.cpu.packed_conv import packed_conv
from tvm_harness.in_tvm.fast.cpu.packed_matmul import packed_matmul
from tvm_harness.in_tvm.fast.cpu.registers import vector_unit_of


def pack_weights(module: IRModule, target: Target) -> IRModule:
    unit = vector_unit_of(target)
    rewriters = {f"relax.nn.conv{rank}d": partial(packed_conv, unit) for rank in (1, 2, 3)}
    return rewrite_calls(module, {**rewriters, "relax.matmul": partial(packed_matmul, unit)})
