"""After an edit to TVM's Python, a library is reused only if it would come out the same."""

import pytest

from tests.helpers.checkouts import IMPORTER, converting
from tests.helpers.tools import needs_nvcc

pytestmark = pytest.mark.integration
SCALED = "g (float[N,4] x) => (float[N,4] y) <float w = {2}> { m = Mul(x, w) y = Exp(m) }"
LATE_PASS = """
@tvm.tirx.transform.prim_func_pass(opt_level=0)
def _spoil(function, *_):
    return function.with_body(tvm.tirx.Evaluate(0)) if "exp" in str(function.attrs) else function
_bind = tvm.tirx.transform.BindTarget
tvm.tirx.transform.BindTarget = lambda t: tvm.transform.Sequential([_bind(t), _spoil])
"""
# Each changes the library after the last Relax pass, from a file that has nothing to do with that.
LATE_EDITS = {
    "a pass": LATE_PASS,
    "llvm": """
_llvm = tvm.get_global_func("target.build.llvm")
def _unoptimised(module, target):
    return _llvm(module, tvm.target.Target({**target.export(), "opt-level": 0}))
tvm.register_global_func("target.build.llvm", _unoptimised, override=True)
""",
    "the linker": """
from tvm.support import cc as _cc
_link = _cc.create_shared
_cc.create_shared = lambda out, objects, options, cc: _link(out, objects, [*options, "-s"], cc)
""",
}


def builds(lab, checkout, **options):
    results = lab.run_all(tvm_python=str(checkout.root), jobs=2, **options)
    return {each.model: (each.outcome, each.build and each.build.cached) for each in results}


def test_only_the_programs_that_changed_are_built_again(lab, checkout):
    lab.model("relu")
    lab.model("scaled", SCALED)
    builds(lab, checkout)
    checkout.append(converting("Relu", "relax.op.abs(y)") + converting("Exp", "y"))
    assert builds(lab, checkout) == {"relu": ("pass", False), "scaled": ("pass", True)}


def test_a_changed_constant_is_not_served_from_the_cache(lab, checkout):
    lab.model("relu")
    checkout.append(
        converting("Relu", "y * relax.const(_np.full(y.args[0].ty.shape[-1].value, 1, 'f'))")
    )
    assert builds(lab, checkout)["relu"][0] == "pass"
    checkout.replace(".value, 1, 'f')", ".value, 2, 'f')")
    assert builds(lab, checkout) == {"relu": ("wrong-values", False)}


@pytest.mark.parametrize("edit", LATE_EDITS)
def test_an_edit_to_code_generation_is_not_served_from_the_cache(lab, checkout, edit):
    lab.model("scaled", SCALED)
    assert builds(lab, checkout)["scaled"][0] == "pass"
    checkout.append(LATE_EDITS[edit], IMPORTER)
    outcome, is_cached = builds(lab, checkout)["scaled"]
    assert not is_cached
    assert (outcome == "pass") == (edit != "a pass")


@needs_nvcc
def test_device_code_is_reused_unless_its_source_changes(lab, checkout):
    lab.model("relu")
    options = {"target": ["cuda"], "compile_only": True}
    builds(lab, checkout, **options)
    checkout.append("unused = 1")
    assert builds(lab, checkout, **options) == {"relu": ("compiled", True)}
    checkout.append("tvm.register_global_func('tvm_callback_cuda_postproc', lambda c, _: c + '!')")
    assert builds(lab, checkout, **options)["relu"][0] == "compile-error"
