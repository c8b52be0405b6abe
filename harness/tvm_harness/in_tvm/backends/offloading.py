"""Hands operators to cuDNN and cuBLAS. In Relax, a target's `libs` does not do that by itself."""

import math
from collections.abc import Callable
from functools import partial
from importlib import import_module

import tvm
import tvm_ffi
from tvm import IRModule, relax
from tvm.target import Target

from tvm_harness.in_tvm.compiler.tracing import Trace
from tvm_harness.in_tvm.relax_types import describe_type
from tvm_harness.wire.build_spec import OFFLOADING_LIBRARIES, Offloaded


def offload(module: IRModule, target: Target, trace: Trace) -> IRModule:
    """It must see the operators before they are legalised."""
    libraries = [name for name in OFFLOADING_LIBRARIES if name in target.attrs.get("libs", [])]
    if not libraries:
        return module
    for library in libraries:
        trace.announce(f"partition_for_{library}")
        module = _partition(module, library)
    trace.offloaded = tuple(_offloaded_calls(module))
    return (
        trace.apply("RunCodegen", relax.transform.RunCodegen(), module)
        if trace.offloaded
        else module
    )


def _partition(module: IRModule, library: str) -> IRModule:
    """As TVM's own function does, but without the layers that the library's runtime gets wrong."""
    backend = import_module(f"tvm.relax.backend.cuda.{library}")
    patterns = [
        relax.transform.FusionPattern(
            each.name,
            each.pattern,
            each.annotation_patterns,
            partial(_can_offload, each.check),
            each.attrs_getter,
        )
        for each in backend.get_patterns_with_prefix(library)
    ]
    passes = [relax.transform.FuseOpsByPattern(patterns, False, annotate_codegen=True)]
    if library == "cudnn":
        passes += [backend.annotate_workspace, relax.transform.AllocateWorkspace()]
    return tvm.transform.Sequential(passes)(module)


def _can_offload(
    check_of_tvm: Callable[..., bool], context: relax.transform.PatternCheckContext
) -> bool:
    """TVM checks types and layouts, but not shapes."""
    if not check_of_tvm(context):
        return False
    if (root := context.annotated_expr.get("root")) is None:
        return True
    sizes = describe_type(root.ty, {}).shape or ()
    channel_axis = -1
    if root.op.name == "relax.nn.conv2d":
        padding = list(map(int, root.attrs.padding))
        input_sizes = describe_type(root.args[0].ty, {}).shape or (None,)
        # The runtime reads only the first two paddings, and takes a symbolic size for -1.
        if padding[:2] != padding[2:] or None in input_sizes:
            return False
        channel_axis = str(root.attrs.out_layout).index("C") - len(sizes)
    if (bias := context.annotated_expr.get("bias")) is None:
        return True
    # The runtimes read one value for each channel, whatever the bias's shape is.
    given = describe_type(bias.ty, {}).shape or ()
    channels = sizes[channel_axis]
    if None in given or len(given) < -channel_axis:
        return False
    return given[channel_axis] == channels == math.prod(size or 0 for size in given)


def _offloaded_calls(module: IRModule) -> list[Offloaded]:
    found = []

    def visit(expr: relax.Expr) -> None:
        if not (isinstance(expr, relax.Call) and isinstance(expr.op, relax.GlobalVar)):
            return
        callee = module[expr.op]
        if isinstance(callee, relax.Function) and "Codegen" in callee.attrs:
            pattern = callee.body.blocks[0].bindings[0].value.attrs["Composite"]
            shape = describe_type(expr.ty, {}).shape or ()
            program = f"{tvm_ffi.structural_hash(callee):x}"
            found.append(
                Offloaded(str(callee.attrs["global_symbol"]), str(pattern), shape, program)
            )

    relax.analysis.post_order_visit(module["main"], visit)
    return found
