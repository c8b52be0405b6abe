"""The search for sizes, several sets of them, and the ways of preparing a model."""

import shlex
import shutil

import numpy as np
import onnx
import pytest

from support import DATA, DYNAMIC, parse
from tvm_harness.suites.table import SUITES

CACHED = """g (float[total] mask, float[past] old, float[seq] new) => (float[?] y)
    { both = Concat<axis = 0>(old, new) y = Mul(both, mask) }"""


def down_and_up(stride, name="x"):
    return f"""p{name} = MaxPool<kernel_shape = [{stride},{stride}], strides = [{stride},{stride}],
        ceil_mode = 1>({name}) k{name} = Constant<value = float[4] {{1,1,{stride},{stride}}}>()
        r{name} = Resize(p{name}, , k{name}) y{name} = Add(r{name}, {name})"""


def with_weight(text, shape):
    model = parse(text)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(shape, "f"), "w"))
    return model


@pytest.mark.parametrize(
    ("graph", "found"),
    [
        (CACHED, "total=6,past=3,seq=3"),
        (
            "g (float[N] x) => (float[?] y) <int64[1] a={5}, int64[1] b={9}> {y = Slice(x, a, b)}",
            "N=6",
        ),
        (f"g (float[N,1,H,W] x) => (float[?,?,?,?] yx) {{ {down_and_up(32)} }}", "N=3,H=96,W=96"),
        (f"g (float[1,1,H,W] x) => (float[?,?,?,?] yx) {{ {down_and_up(14)} }}", "H=42,W=42"),
        (
            with_weight("g (float[N,K] x) => (float[?,?] y) { y = MatMul(x, w) }", (777, 2)),
            "N=3,K=777",
        ),
        (
            "g (float[N,4] x) => (float[4] y) <int64[1] a = {0}> { y = Squeeze(x, a) }",
            "N=1",
        ),
        (
            f"""g (float[1,1,H,W] x, float[total] mask, float[past] old, float[seq] new)
            => (float[?,?,?,?] yx, float[?] y) {{ {down_and_up(8)}
            both = Concat<axis = 0>(old, new) y = Mul(both, mask) }}""",
            "H=24,W=24,total=6,past=3,seq=3",
        ),
    ],
)
def test_sizes_are_found_and_printed_as_one_option(lab, graph, found):
    lab.model("m", graph)
    (note,) = lab.prepared().notes
    assert note.endswith(f"takes --dim={found}")
    assert lab.prepared(dim=[found]).notes == ()


def test_a_size_that_is_given_is_never_changed(lab):
    lab.model("m", CACHED)
    assert lab.prepared(dim=["past=10,seq=2"]).dims == {"total": 12, "past": 10, "seq": 2}
    refused = lab.run(dim=["past=10,seq=2,total=5"])
    assert (refused.outcome, "refuses these inputs or sizes" in refused.summary) == (
        "bad-input",
        True,
    )


def test_a_guess_that_nothing_mends_is_not_offered_back(lab):
    graph = """g (float[N,2] x, float[M,5] z) => (float[?,?] y)
        { s = Shape(z) e = Expand(x, s) y = Abs(e) }"""
    lab.model("m", graph)
    result = lab.run()
    assert (result.outcome, "--dim=N=N,M=N" in result.failure.message) == ("bad-input", True)


def test_the_suite_of_sizes_searches_too(lab):
    lab.model("m", CACHED)
    result = lab.run(suite="sizes", select=SUITES["sizes"])
    assert result.sizes_tried[1].startswith("past=5,seq=7,total=12: ")
    assert (len(result.sizes_tried), result.notes) == (4, ())


def test_each_set_of_sizes_is_a_case_of_its_own(project):
    project.model("cached", CACHED)
    shutil.copy(DATA / "format-2/manifest/cached.toml", project.root / "models")
    project.plant(mask="R.add(y, c(1))")
    how = ("check", "cached", "--opt-level=planted")
    project.cli(*how, "--sizes=seq=1,past=4,total=5", "--update-expectations")
    assert project.cli(*how).returncode == 1
    prefill, decode = project.last_run().cases
    assert prefill.id == "cached-llvm-planted-bind-past=0-seq=4-total=4"
    assert (prefill.status, decode.status) == ("new-failure", "known-failure")
    project.cli(*shlex.split(prefill.repeat)[1:])
    assert [case.id for case in project.last_run().cases] == [prefill.id]


def test_sets_on_the_command_line_and_their_baselines(lab):
    lab.model("m", DYNAMIC)
    results = lab.run_all(sizes=["N=2", "N=5", "N=2"], prepare="fold", suite="latency")
    assert [r.id for r in results] == ["m-llvm-O0-fold-N=2", "m-llvm-O0-fold-N=5"]
    assert len({r.measurement.model for r in results}) == 2


def test_a_set_that_names_no_size_of_the_model_is_refused(lab):
    lab.model("m", DYNAMIC, "sizes = [{ n = 2 }]")
    assert "m.toml: the model has no dimension 'n'; did you mean 'N'?" in lab.run().summary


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


def test_no_way_round_is_suggested_that_does_not_work(lab):
    hint = lab.run(DATA / "exports/lstm_legacy.onnx").failure.hint
    assert ("fold" in hint, "tvm-harness assess" in hint) == (False, True)


def test_only_the_defects_that_a_models_nodes_can_meet_are_listed(project):
    resize = """g (float[1,1,8,8] x) => (float[1,1,4,4] y) <int64[4] s = {1,1,4,4}>
        { c = Cast<to = 1>(x) y = Resize<mode = "linear", antialias = ANTIALIAS>(c, , , s) }"""
    project.model("plain", resize.replace("ANTIALIAS", "0"))
    project.model("smooth", resize.replace("ANTIALIAS", "1"))
    said = project.cli("check", "*", "--opt-level=0").stdout
    listed = said.partition("\n\n")[0].splitlines()
    assert (listed[0], len(listed), "Operators of plain" in said) == (
        "Operators of smooth",
        2,
        False,
    )
    assert "linear_antialias" in listed[1]
