"""`--prepare`: binding shapes, inlining functions and folding constants."""

import numpy as np
import onnx

from tests.helpers.models import DATA, parse


def test_fold_runs_every_input_set_that_fits_and_names_the_others(lab):
    lab.with_input_sets([1, np.inf], [0, 1, 2], [-np.inf, 2])
    result = lab.run(prepare="fold")
    assert "with the inputs of test_data_set_2" in result.failure.message
    assert result.warnings[0].startswith("not run with test_data_set_1: folding binds the shapes")


def test_fold_gets_shape_arithmetic_through_the_importer(lab):
    graph = """g (float[N,6] x) => (float[?,?] y) <int64[2] k = {1, 2}, int64[2] m = {2, 1}>
        { s = Shape(x) d = Div(s, k) t = Mul(d, m) y = Reshape(x, t) }"""
    lab.model("m", graph)
    plain, folded = lab.run(), lab.run(prepare="fold")
    assert plain.outcome == "import-error"
    assert folded.outcome == "pass"
    assert folded.id == "m-llvm-O0-fold"
    assert "--prepare=fold" in plain.failure.hint


def test_a_local_function_is_called_that_and_folding_gets_past_it(project):
    project.odd("local_function")
    said = project.cli("check", "local_function", "--opt-level=0").stdout
    assert "Twice is a local function" in said
    assert "--prepare=fold, which inlines the model's local functions: Twice" in said
    assert project.cli("check", "local_function", "--opt-level=0", "--prepare=fold").returncode == 0


def test_folding_adds_no_attribute(lab):
    lab.odd("ms_attention")
    assert lab.run().outcome == lab.run(prepare="fold").outcome == "pass"


def test_folding_changes_nothing_but_what_it_folds(lab):
    graph = """g (float[N,2,4,4] x) => (float[?,?] y)
        <float[2,2,1,1] w = {1,2,3,4}, float[2] k = {1,2}, int64[1] rest = {-1}, int64[1] z = {0},
         float[32,1] m = {ONES}, float[1] b = {1}> {
        c = Conv(x, w) n = BatchNormalization(c, k, k, k, k) i = Identity(n) d = Dropout(i)
        t = Transpose(d) u = Transpose(t) r1 = Relu(u) r2 = Relu(u) a = Add(r1, r2)
        s = Shape(a) first = Gather(s, z) shape = Concat<axis = 0>(first, rest)
        f = Reshape(a, shape) p = MatMul(f, m) nb = Neg(b) y = Add(p, nb) }"""
    original = parse(graph.replace("ONES", ",".join("1" * 32)))
    lab.model("m", original)
    folded = onnx.load(lab.prepared(prepare="fold").bound.file)
    gone = ("Shape", "Gather", "Concat", "Neg")
    assert list(folded.graph.node) == [n for n in original.graph.node if n.op_type not in gone]
    assert folded.opset_import == original.opset_import
    assert lab.run(prepare="fold").outcome == "pass"


def test_folding_decides_an_if_and_reaches_into_one_that_stays(lab):
    graph = """g (float[N,2] x, bool c) => (float[?,?] y) <int64 two = {2}, int64[2] k = {1, 1}> {
        s = Shape(x) rank = Size(s) known = Equal(rank, two)
        a = If(known) <then_branch = t () => (float[?,?] p) { p = Neg(x) },
                       else_branch = e () => (float[?,?] q) { q = Abs(x) }>
        y = If(c) <then_branch = u () => (float[?,?] r) { d = Div(s, k) r = Reshape(a, d) },
                   else_branch = v () => (float[?,?] w) { w = Exp(a) }> }"""
    lab.model("m", graph)
    neg, choice = onnx.load(lab.prepared(prepare="fold").bound.file).graph.node
    assert [n.op_type for n in (neg, *choice.attribute[0].g.node)] == ["Neg", "Reshape"]
    assert lab.run(prepare="fold").outcome == "pass"


def test_inlining_keeps_sizes_symbolic_and_expands_what_tvm_lacks(lab):
    lab.model("m", "g (float[N,4,3,3] x) => (float[?,?,?,?] y) { y = Celu<alpha = 2.0>(x) }")
    plain = lab.run()
    assert plain.failure.hint == "--prepare=inline or --prepare=fold (tried: it passes at O0)"
    assert lab.prepared(prepare="inline").is_symbolic


def test_no_workaround_is_suggested_that_does_not_work(lab):
    hint = lab.run(DATA / "exports/lstm_legacy.onnx").failure.hint
    assert "fold" not in hint
    assert "tvm-harness assess" in hint


def test_a_function_with_a_standard_name_gets_a_hint(lab):
    lab.misjudged("own_gelu")
    hint = lab.run().failure.hint
    assert "inlines the model's local functions: Gelu" in hint
    assert "TVM ignores a function's domain" in hint
