"""Gives kernels that have schedules what they need from TVM's code generation."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce

import tvm
import tvm_ffi
from tvm import IRModule, tirx
from tvm.ir.transform import Pass
from tvm.target import Target
from tvm.tirx.compilation_pipeline import register_tir_pipeline

from tvm_harness.in_tvm.tvm_types import PrimExpr
from tvm_harness.wire.build_spec import IS_FOR_A_CPU, IS_SCHEDULED, PASS_SETTINGS

_FOR_A_CPU = "scheduled_for_a_cpu"
# A tile of sums has at most 2 KiB, and TVM may give it the memory of a buffer 16 times as large.
_MOST_STACK_BYTES = 32 * 1024


def compile_module(
    module: IRModule, target: Target, instruments: Sequence[object] = (), **options: object
) -> tvm.runtime.Executable:
    """`tvm.compile` with these options. A module without schedules gets TVM's own lowering."""
    with tvm.transform.PassContext(instruments=instruments, config=_settings_for(module)):
        pipeline = _tir_pipeline_for(module)
        return tvm.compile(_without_aliases(module), target, tir_pipeline=pipeline, **options)


def _settings_for(module: IRModule) -> dict[str, bool]:
    """The settings of TVM's passes that the module's kernels ask for."""
    asked = (function.attrs.get(PASS_SETTINGS, ()) for function in module.functions.values())
    return {str(name): True for names in asked for name in names}


def _without_aliases(lowered: IRModule) -> IRModule:
    """State that the one buffer of each shape function has no alias, if kernels have schedules.

    TVM's code generator takes that property from one function for all. Without it, LLVM must
    assume that every store changes a kernel's inputs.
    """
    if not _has_a_kernel_with(IS_SCHEDULED, lowered):
        return lowered
    lowered = lowered.clone()
    for name, function in lowered.functions_items():
        if name.name_hint.startswith("shape_func"):
            lowered[name] = function.with_attr("tirx.noalias", True)
    return lowered


def _tir_pipeline_for(module: IRModule) -> str:
    """The name of the pipeline that lowers the module's kernels."""
    if not _has_a_kernel_with(IS_FOR_A_CPU, module):
        return "default"
    register_tir_pipeline(_FOR_A_CPU, _pipeline_for_a_cpu)
    return _FOR_A_CPU


def _has_a_kernel_with(attribute: str, module: IRModule) -> bool:
    return any(attribute in function.attrs for function in module.functions.values())


def _pipeline_for_a_cpu() -> tuple[Pass, Callable[[], Pass], Callable[[], Pass]]:
    lowering, *last_steps = tirx.get_tir_pipeline("default")

    def lower(module: IRModule, _context: object) -> IRModule:
        sizes = _symbolic_sizes_in(module)
        steps = (
            (tirx.AllocBuffer, _on_the_stack),
            ((tirx.Bind, tirx.FloorDiv, tirx.FloorMod), partial(_with_known_signs, sizes)),
        )
        module = lowering(module).clone()
        for name, kernel in module.functions_items():
            if IS_SCHEDULED in kernel.attrs:
                module[name] = kernel.with_body(reduce(tvm_ffi.structural_map, steps, kernel.body))
        return module

    return tvm.transform.module_pass(lower, 0, "LowerScheduledKernels"), *last_steps


def _symbolic_sizes_in(module: IRModule) -> set[tvm.ir.Var]:
    parameters = (each for kernel in module.functions.values() for each in kernel.params)
    shapes = (getattr(each.ty, "shape", ()) for each in parameters)
    return {size for shape in shapes for size in shape if isinstance(size, tvm.ir.Var)}


def _with_known_signs(sizes: set[tvm.ir.Var], node: tirx.Bind | PrimExpr) -> tirx.Bind | PrimExpr:
    """State that the sizes in a divisor, or in a value that gets a name, are not negative.

    TVM otherwise lowers a division to a choice between the signs. It can then take minutes to
    simplify a polynomial whose argument is read at such an index.
    """
    at_least_zero = (tvm.ir.Var, lambda var: tirx.max(var, 0) if var in sizes else var)
    if isinstance(node, tirx.Bind):
        return tirx.Bind(node.var, tvm_ffi.structural_map(node.value, at_least_zero))
    return type(node)(node.a, tvm_ffi.structural_map(node.b, at_least_zero))


def _on_the_stack(allocation: tirx.AllocBuffer) -> tirx.AllocBuffer:
    """TVM asks its runtime for every buffer of 1 KiB or more, such as each tile of AVX-512.

    That takes a call for each tile, and LLVM may then store the sums after every term.
    """
    buffer = allocation.buffer
    if not all(isinstance(size, tirx.IntImm) for size in buffer.shape):
        return allocation
    size = math.prod(map(int, buffer.shape)) * tvm.DataType(str(buffer.dtype)).itemsize
    if not 0 < size <= _MOST_STACK_BYTES:
        return allocation
    annotations = {**allocation.annotations, "disable_lower_builtin": tirx.const(True, "bool")}
    return tirx.AllocBuffer(buffer, annotations)
