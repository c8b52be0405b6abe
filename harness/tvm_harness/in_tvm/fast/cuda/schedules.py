"""The rules that compute a kernel's schedule from its sizes and the GPU's multiprocessors."""

from tvm import tirx
from tvm.target import Target
from tvm.tirx import PrimFunc

from tvm_harness.in_tvm.fast.blocks import all_blocks, has_blocks, nodes_in
from tvm_harness.in_tvm.fast.cuda.nests import (
    has_reductions,
    schedule_elements,
    schedule_reductions,
)
from tvm_harness.in_tvm.fast.cuda.threads import SHARED
from tvm_harness.in_tvm.fast.cuda.tiling import (
    ASYNC_STAGES,
    has_block_tile,
    neighbouring_tiles,
    schedule_product,
)
from tvm_harness.in_tvm.fast.rules import ScheduleRule, ScheduleRules
from tvm_harness.wire.build_spec import PASS_SETTINGS
from tvm_harness.wire.jobs import Changes


def _no_changes(_kernel: PrimFunc, _target: Target) -> list[Changes]:
    return []


def _with_pass_settings(kernel: PrimFunc) -> PrimFunc:
    settings = []
    if any(ASYNC_STAGES in loop.annotations for loop in nodes_in(kernel.body, tirx.For)):
        settings.append("tirx.use_async_copy")
    buffers = (each for block in all_blocks(kernel) for each in block.alloc_buffers)
    if len({str(each.dtype) for each in buffers if each.scope() == SHARED}) > 1:
        # That pass would store float32 sums over the float16 operands, which TVM then rejects.
        settings.append("tirx.disable_storage_rewrite")
    return kernel.with_attr(PASS_SETTINGS, settings) if settings else kernel


CUDA_RULES = ScheduleRules(
    rules=(
        ScheduleRule(has_block_tile, schedule_product, neighbouring_tiles),
        ScheduleRule(has_reductions, schedule_reductions, _no_changes),
        ScheduleRule(has_blocks, schedule_elements, _no_changes),
    ),
    has_storable_traces=False,
    finish=_with_pass_settings,
)
