"""Records what a module computes after each stage, in a form that all TVM releases share."""

import json
from typing import Any

import tvm
from tvm import relax

from tvm_harness.in_tvm.building import module_of
from tvm_harness.in_tvm.pipeline import optimise
from tvm_harness.in_tvm.relax_types import describe_type, leaves
from tvm_harness.in_tvm.tracing import Trace
from tvm_harness.wire import jobs
from tvm_harness.wire.serving import announce
from tvm_harness.wire.words import format_shape


def outline_stages(job: jobs.OutlineStages) -> None:
    def write(stage: str, module: Any) -> None:
        with job.output.open("a", encoding="utf-8") as file:
            print(json.dumps({"name": stage, "calls": _calls(module, job.dims)}), file=file)

    build_spec, module = job.build_spec, module_of(job.build_spec.model)
    write("the importer", module)
    trace = Trace(announce, lambda name, _, after: write(name, after))
    optimise(module, build_spec.pipeline, tvm.target.Target(build_spec.target), trace)


def _calls(module: Any, dims: dict[str, int]) -> list[dict[str, Any]]:
    """The calls, without the names of variables and kernels, which differ arbitrarily."""
    calls = []

    def types_of(expr: Any) -> str:
        known = (describe_type(leaf, dims) for leaf in leaves(expr.ty))
        sized = ((t, ["?" if size is None else size for size in t.shape or ()]) for t in known)
        return ", ".join(f"{t.dtype}{format_shape(sizes)}" for t, sizes in sized if t.dtype)

    def visit(expr: Any) -> None:
        if isinstance(expr, relax.Call):
            name = str(expr.op.name) if isinstance(expr.op, tvm.ir.Op) else "function"
            operands = ", ".join(filter(None, map(types_of, expr.args)))
            text = f"{name.removeprefix('relax.')}({operands}) -> {types_of(expr)}"
            calls.append({"text": text, "settings": _settings(expr.attrs)})

    for function in module.functions.values():
        if isinstance(function, relax.Function):
            relax.analysis.post_order_visit(function, visit)
    return calls


def _settings(attributes: Any) -> dict[str, str]:
    fields = getattr(getattr(attributes, "__tvm_ffi_type_info__", None), "fields", ())
    values = {field.name: getattr(attributes, field.name) for field in fields}
    return {name: str(v) for name, v in values.items() if str(v) not in ("None", "void", "")}
