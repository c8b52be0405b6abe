"""Hands operators to cuDNN and cuBLAS. In Relax, a target's `libs` does not do that by itself."""

from importlib import import_module
from typing import Any

import tvm_ffi
from tvm import relax

from tvm_harness.in_tvm.relax_types import describe_type
from tvm_harness.in_tvm.tracing import Trace
from tvm_harness.wire.build_spec import OFFLOADING_LIBRARIES, Offloaded


def offload(module: Any, target: Any, trace: Trace) -> Any:
    """It must see the operators before they are legalised."""
    libraries = [name for name in OFFLOADING_LIBRARIES if name in target.attrs.get("libs", [])]
    if not libraries:
        return module
    for library in libraries:
        trace.announce(name := f"partition_for_{library}")
        module = getattr(import_module(f"tvm.relax.backend.cuda.{library}"), name)(module)
    trace.offloaded = tuple(_offloaded_calls(module))
    return (
        trace.apply("RunCodegen", relax.transform.RunCodegen(), module)
        if trace.offloaded
        else module
    )


def _offloaded_calls(module: Any) -> list[Offloaded]:
    found = []

    def visit(expr: Any) -> None:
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
