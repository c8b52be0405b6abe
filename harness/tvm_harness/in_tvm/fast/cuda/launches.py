"""Finds the launches in the kernels that our rules have scheduled."""

import tvm
from tvm import IRModule, tirx
from tvm.tirx import PrimFunc

from tvm_harness.in_tvm.fast.blocks import has_blocks, is_reshape
from tvm_harness.in_tvm.fast.cuda.threads import BLOCK_X
from tvm_harness.wire.build_spec import IS_SCHEDULED


def kernels_of_grids(module: IRModule) -> list[tuple[tvm.ir.GlobalVar, PrimFunc]]:
    """Those in which each launch is one loop over the grid. TVM writes a sort otherwise."""
    return [
        (name, kernel)
        for name, kernel in module.functions_items()
        if isinstance(kernel, PrimFunc) and IS_SCHEDULED in kernel.attrs and _has_grids(kernel)
    ]


def is_grid(statement: tirx.Stmt) -> bool:
    binding = getattr(statement, "thread_binding", None)
    return binding is not None and binding.thread_tag == BLOCK_X


def _has_grids(kernel: PrimFunc) -> bool:
    # A reshape that does anything more could not be turned into a view.
    if not has_blocks(kernel) or is_reshape(kernel) is not False:
        return False
    body = kernel.body.block.body
    return all(map(is_grid, getattr(body, "seq", [body])))
