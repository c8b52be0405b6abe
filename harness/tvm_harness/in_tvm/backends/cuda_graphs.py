"""Replays a model's kernels as CUDA graphs, where that gives the same results."""

import tvm
from tvm import IRModule, relax, tirx
from tvm.tirx import PrimFunc

from tvm_harness.in_tvm.fast.blocks import all_blocks, nodes_in
from tvm_harness.in_tvm.fast.calls import operator_of
from tvm_harness.wire.build_spec import WITHOUT_GRAPHS

REWRITE_GRAPHS = "RewriteCUDAGraph"
_ON_THE_HOST_ONLY = ("relax.memory.", "relax.builtin.alloc_tensor", "relax.reshape")


def with_cuda_graphs(module: IRModule) -> IRModule:
    """The memory must be planned already.

    The result also has a copy of `main` with no graph, in which the kernels can be timed.
    """
    main = module["main"]
    if not _only_launches_kernels(module, main):
        return module
    kernels = {name: f for name, f in module.functions_items() if isinstance(f, PrimFunc)}
    rewritten = module.clone()
    for name, kernel in kernels.items():
        if _needs_the_runtime(kernel):
            # The pass ends a graph at any call of something that is not a kernel.
            rewritten[name] = relax.ExternFunc(name.name_hint)
    with tvm.transform.PassContext(config={"relax.backend.use_cuda_graph": True}):
        rewritten = relax.transform.RewriteCUDAGraph()(rewritten)
    if not any("cuda_graph_capture" in name.name_hint for name in rewritten.functions):
        return module
    for name, kernel in kernels.items():
        rewritten[name] = kernel
    plain = relax.utils.copy_with_new_vars(main)
    rewritten[WITHOUT_GRAPHS] = plain.with_attr("global_symbol", WITHOUT_GRAPHS)
    return rewritten


def _only_launches_kernels(module: IRModule, main: relax.Function) -> bool:
    """TVM would also record a branch, or a function that reads a tensor, and replay its result."""
    for block in main.body.blocks:
        for binding in block.bindings:
            value = binding.value
            if isinstance(value, relax.If) or isinstance(binding, relax.MatchCast):
                return False
            if not isinstance(value, relax.Call):
                continue
            is_kernel = isinstance(value.op, relax.GlobalVar) and isinstance(
                module[value.op], PrimFunc
            )
            if not is_kernel and not operator_of(value).startswith(_ON_THE_HOST_ONLY):
                return False
    return True


def _needs_the_runtime(kernel: PrimFunc) -> bool:
    """A graph would keep the address of a workspace, which TVM may free between two runs."""
    buffers = [each for block in all_blocks(kernel) for each in block.alloc_buffers]
    buffers += [each.buffer for each in nodes_in(kernel.body, tirx.AllocBuffer)]
    calls = nodes_in(kernel.body, tvm.ir.Call)
    has_workspace = any(buffer.scope() == "global" for buffer in buffers)
    return has_workspace or any("call_packed" in call.op.name for call in calls)
