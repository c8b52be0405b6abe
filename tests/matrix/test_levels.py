"""Levels and users' pipelines."""

import subprocess
import sys

import pytest

from tvm_harness.core.errors import UsageError


@pytest.mark.parametrize("target", ["llvm", "cuda -arch=sm_80"])
def test_level_two_has_fewer_kernels_than_level_zero(lab, target):
    lab.shipped("spatial_gate")
    zero, two = lab.run_all(levels="0,2", target=[target], compile_only=True)
    assert zero.outcome == two.outcome == "compiled"
    assert zero.build.kernels == 4 > two.build.kernels


def test_a_result_says_which_passes_found_work(lab):
    lab.shipped("conv_batch_norm", "scalar_output")
    conv, plain = lab.run_all(levels="3")
    assert {"FoldBatchnormToConv2D", "ConvertLayout"} <= set(conv.build.changed_by)
    assert "ConvertLayout" not in plain.build.changed_by


def test_stock_and_ones_own_pipelines(lab):
    lab.shipped("spatial_gate")
    lab.settings(listed=["LegalizeOps", "AnnotateTIROpPattern", "FuseOps", "FuseTIR"], own="fusing")
    stock, listed, own = lab.run_all(levels="stock,listed,own")
    assert stock.outcome == listed.outcome == own.outcome == "pass"
    assert stock.build.kernels > listed.build.kernels == own.build.kernels
    assert "FuseOps" in own.build.changed_by


@pytest.mark.parametrize(
    ("pipeline", "advice"), [(["FuseOp"], "did you mean 'FuseOps'"), ("absent", "cannot be loaded")]
)
def test_a_wrong_pipeline_is_not_tvms_fault(lab, pipeline, advice):
    lab.model("relu")
    lab.settings(mine=pipeline)
    with pytest.raises(UsageError, match=advice):
        lab.run(levels="mine")


def test_a_misspelt_setting(lab):
    lab.settings("opt_levels = [0]")
    with pytest.raises(UsageError, match=r"pyproject\.toml: .* did you mean 'opt-levels'"):
        lab.run()


@pytest.mark.parametrize("name", ["fast", "stock", "tuned"])
def test_a_pipeline_cannot_replace_a_built_in_level(lab, name):
    lab.settings(**{name: ["LegalizeOps"]})
    with pytest.raises(UsageError, match="differ from the built-in levels"):
        lab.run()


def test_another_name_for_stock_is_stock_on_a_gpu(lab):
    lab.shipped("spatial_gate")
    lab.settings('pipelines.mine = "stock"')
    cuda = {"target": ["cuda -arch=sm_80"], "compile_only": True}
    stock, mine, unfused = lab.run_all(levels="stock,mine,stock-no-FuseOps", **cuda)
    assert stock.build.program == mine.build.program
    assert stock.build.kernels < unfused.build.kernels
    # It leaves out the pass that is named, and no other.
    unfolded = lab.run(levels="stock-no-FoldConstant", **cuda)
    assert unfolded.build.kernels == stock.build.kernels


def test_stock_without_a_pass_on_a_cpu(lab):
    lab.model("relu")
    assert lab.run(levels="stock-no-LegalizeOps").outcome == "compile-error"
    for name, advice in (
        ("FuseOps", "for llvm has no pass"),
        ("LegaliseOps", "mean 'LegalizeOps'"),
    ):
        with pytest.raises(UsageError, match=advice):
            lab.run(levels=f"stock-no-{name}")


@pytest.mark.parametrize("target", ["llvm", "cuda -arch=sm_80"])
def test_stock_is_the_program_that_tvm_compile_makes(lab, target):
    lab.shipped("spatial_gate")
    seen = lab.observed(levels="stock", target=[target], compile_only=True)
    script = f"""
import onnx, tvm, tvm_ffi
from tvm.relax.frontend.onnx import from_onnx
@tvm.instrument.pass_instrument
class Watch:
    def run_after_pass(self, module, info):
        if info.name == "AttachGlobalSymbol":
            print(f"{{tvm_ffi.structural_hash(module) % 2**64:016x}}")
with tvm.transform.PassContext(instruments=[Watch()]):
    tvm.compile(from_onnx(onnx.load({str(seen.model.bound.file)!r})), tvm.target.Target(TARGET))
"""
    resolved = lab.open(target=[target])
    script = script.replace("TARGET", repr(resolved[0].target_of(resolved[1][0]).config))
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.split()[-1] == seen.build.info.program
