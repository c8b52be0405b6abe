"""Keeps kernels from running on empty tensors.

TVM's runtime launches one block for an empty grid, and that block would use a null address.
"""

import tvm_ffi
from tvm import IRModule, relax, tirx
from tvm.target import Target

from tvm_harness.in_tvm.fast.calls import map_calls, static_size, static_sizes
from tvm_harness.in_tvm.fast.cuda.launches import is_grid, kernels_of_grids


def fold_empty_results(module: IRModule, _target: Target) -> IRModule:
    def replace(mutator: relax.PyExprMutator, call: relax.Call) -> relax.Expr:
        sizes = static_sizes(getattr(getattr(call.ty, "shape", None), "values", None))
        if sizes and 0 in sizes:
            # TVM cannot load a library that has a constant of a shape such as [4, 0].
            return relax.op.builtin.alloc_tensor(relax.ShapeExpr(sizes), str(call.ty.dtype), 0)
        return mutator.visit_expr_post_order(call)

    return map_calls(module, replace)


def skip_empty_launches(module: IRModule, _target: Target) -> IRModule:
    """A symbolic size may be 0, such as that of a decoder's first cache."""
    module = module.clone()
    for name, kernel in kernels_of_grids(module):
        body = tvm_ffi.structural_map(kernel.body, (tirx.For, _unless_empty))
        module[name] = kernel.with_body(body)
    return module


def _unless_empty(loop: tirx.For) -> tirx.Stmt:
    if not is_grid(loop) or static_size(loop.extent) is not None:
        return loop
    # It is a loop of at most one step, because TVM refuses a barrier inside any condition.
    step = tirx.Var("launch", loop.loop_var.ty.dtype)
    return tirx.For(step, loop.min, tirx.min(loop.extent, 1), tirx.ForKind.SERIAL, loop)
