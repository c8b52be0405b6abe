"""Stands in for TVM's code generators for cuDNN and cuBLAS, as a `sitecustomize` module.

It compiles each offloaded function into a plain CUDA kernel, so that the build really calls it.
"""

import sys


def generate(functions, _options, _constants):
    import tvm
    from tvm import relax
    from tvm.s_tir import dlight

    modules = []
    for function in functions:
        inner = function.body.blocks[0].bindings[0].value
        builder = relax.BlockBuilder()
        fused = builder.add_func(inner.without_attr("Composite").with_attr("Primitive", 1), "fused")
        with builder.function("main", list(function.params)):
            builder.emit_func_output(builder.emit(fused(*function.params)))
        module = relax.transform.FuseTIR()(relax.transform.LegalizeOps()(builder.get()))
        name = str(function.attrs["global_symbol"])
        kernel = module["fused"].with_attr("global_symbol", name)
        with tvm.target.Target.current() as target:
            scheduled = dlight.ApplyDefaultSchedule(dlight.gpu.Fallback())(
                tvm.IRModule({name: kernel})
            )
            modules.append(tvm.tirx.build(scheduled, target))
    return modules


if "in_tvm" in " ".join(sys.orig_argv):
    import tvm

    for library in ("cudnn", "cublas"):
        tvm.register_global_func(f"relax.ext.{library}", generate)
