"""Names the harness's own passes, so that a level can list them beside TVM's."""

from functools import partial
from typing import Any

from tvm_harness.in_tvm.compiler.passes import REGISTERED_PASSES
from tvm_harness.in_tvm.fast.calls import rewrite_calls
from tvm_harness.in_tvm.fast.conv_transpose import conv_transpose_to_conv
from tvm_harness.in_tvm.fast.cpu.activations import vectorize_activations
from tvm_harness.in_tvm.fast.cpu.packed_conv import packed_conv
from tvm_harness.in_tvm.fast.cpu.packed_matmul import packed_matmul
from tvm_harness.in_tvm.fast.cpu.registers import vector_unit_of
from tvm_harness.in_tvm.fast.cpu.schedules import schedule_kernels
from tvm_harness.in_tvm.fast.rewrites import activations_to_min_max, put_constants_second
from tvm_harness.wire.build_spec import OWN_PASSES


def pack_weights(module: Any, target: Any) -> Any:
    unit = vector_unit_of(target)
    rewriters = {f"relax.nn.conv{rank}d": partial(packed_conv, unit) for rank in (1, 2, 3)}
    return rewrite_calls(module, {**rewriters, "relax.matmul": partial(packed_matmul, unit)})


def register_own_passes() -> None:
    """A standalone script calls this only if its level needs them, which keeps the others short."""
    functions = (
        *(conv_transpose_to_conv, activations_to_min_max, put_constants_second),
        *(pack_weights, schedule_kernels, vectorize_activations),
    )
    REGISTERED_PASSES.update(zip(OWN_PASSES, functions, strict=True))
