"""Symbolic sizes: the search for valid ones, and several sets of them."""

import json
import shlex
import shutil

import numpy as np
import onnx
import pytest

from tests.helpers.models import DATA, DYNAMIC, parse
from tvm_harness.core.errors import UsageError
from tvm_harness.core.model import InputInfo
from tvm_harness.inputs.sizes import parse_sizes, plan_sizes
from tvm_harness.suites.table import SUITES


@pytest.mark.parametrize("unknown", [{}, {"dim_value": -1}, {"dim_param": "?"}])
def test_unnamed_sizes_are_independent(lab, unknown):
    model = parse("g (float[1,1] x) => (float[?,?] y) { y = Transpose(x) }")
    for dim in model.graph.input[0].type.tensor_type.shape.dim:
        dim.CopyFrom(onnx.TensorShapeProto.Dimension(**unknown))
    lab.model("m", model)
    assert "guessed x_dim0=3, x_dim1=3" in lab.run().notes[0]
    lab.write("models/m.inputs.json", json.dumps({"x": np.arange(10).reshape(2, 5).tolist()}))
    assert lab.run().outcome == "pass"


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("n + 1", 6),
        ("2*n-3", 7),
        ("(n - 1)//2", 2),
        ("past len + n", 9),
        ("n/2", 2),
        ("n ** 2", 25),
        ("n - m", 3),
        ("__import__('os')", 3),
    ],
)
def test_a_size_that_is_arithmetic_on_others(name, size):
    inputs = [InputInfo("x", "float32", ("n", "past len", name))]
    assert plan_sizes(inputs, {}, {"n": 5, "past len": 4}, {}, {}).dims[name] == size


def test_dim_stays_symbolic_and_shape_binds(lab):
    lab.model("m", DYNAMIC)
    plain, sized, bound = lab.run(), lab.run(dim=["N=7"]), lab.run(shape=["x=7,4"])
    assert plain.build.program == sized.build.program != bound.build.program
    assert sized.id == "m-llvm-O0-N=7"
    assert bound.id == "m-llvm-O0-x=7x4"
    assert "did you mean 'N'?" in lab.run(dim=["n=7"]).failure.message
    assert "the model takes [N,4]" in lab.run(shape=["x=7,5"]).failure.message


def test_a_size_that_only_some_models_have(lab):
    lab.model("dynamic", DYNAMIC)
    lab.model("fixed")
    assert [(r.outcome, r.sizes) for r in lab.run_all(dim=["N=2"])] == [
        ("pass", "N=2"),
        ("pass", ""),
    ]


def test_a_rejected_guess_is_replaced_by_sizes_that_work(lab):
    lab.model(
        "m", "g (float[1,1,H,W] x, float[1,1,5,5] w) => (float[1,1,?,?] y) { y = Conv(x, w) }"
    )
    result = lab.run()
    assert result.outcome == "pass"
    assert result.notes[0].endswith("--dim=H=6,W=6")
    assert lab.run(shape=["x=1,1,8,9"]).outcome == "pass"


def test_an_input_over_the_memory_limit_is_rejected_with_its_size(lab):
    lab.model("m", DYNAMIC)
    result = lab.run(dim=["N=4000000000"], memory_limit="8G")
    assert result.outcome == "bad-input"
    assert "59.6 GiB" in result.failure.message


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
    assert refused.outcome == "bad-input"
    assert "rejects these inputs or sizes" in refused.summary


def test_a_guess_that_cannot_be_fixed_is_not_suggested(lab):
    graph = """g (float[N,2] x, float[M,5] z) => (float[?,?] y)
        { s = Shape(z) e = Expand(x, s) y = Abs(e) }"""
    lab.model("m", graph)
    result = lab.run()
    assert result.outcome == "bad-input"
    assert "--dim=N=N,M=N" in result.failure.message


def test_the_suite_of_sizes_searches_too(lab):
    lab.model("m", CACHED)
    result = lab.run(suite="sizes", select=SUITES["sizes"])
    assert result.sizes_tried[1].startswith("past=5,seq=7,total=12: ")
    assert len(result.sizes_tried) == 4
    assert result.notes == ()


def test_each_set_of_sizes_is_a_case_of_its_own(project):
    project.model("cached", CACHED)
    shutil.copy(DATA / "format-2/manifest/cached.toml", project.root / "models")
    project.plant(mask="R.add(y, c(1))")
    how = ("check", "cached", "--opt-level=planted")
    project.cli(*how, "--sizes=seq=1,past=4,total=5", "--update-expectations")
    assert project.cli(*how).returncode == 1
    prefill, decode = project.last_run().cases
    assert prefill.id == "cached-llvm-planted-bind-past=0-seq=4-total=4"
    assert prefill.status == "new-failure"
    assert decode.status == "known-failure"
    project.cli(*shlex.split(prefill.repeat)[1:])
    assert [case.id for case in project.last_run().cases] == [prefill.id]


def test_sets_on_the_command_line_and_their_baselines(lab):
    lab.model("m", DYNAMIC)
    results = lab.run_all(sizes=["N=2", "N=5", "N=2"], prepare="fold", suite="latency")
    assert [r.id for r in results] == ["m-llvm-O0-fold-N=2", "m-llvm-O0-fold-N=5"]
    assert len({r.measurement.model for r in results}) == 2


def test_a_set_that_names_no_size_of_the_model_is_rejected(lab):
    lab.model("m", DYNAMIC, "sizes = [{ n = 2 }]")
    assert "m.toml: the model has no dimension 'n'; did you mean 'N'?" in lab.run().summary


@pytest.mark.parametrize(
    ("dims", "shapes", "advice"),
    [
        (["N"], [], "write a name and a size"),
        ([], ["x=large"], "write one input's shape"),
        ([], ["x=1,2", "x=2,1"], "gives x two shapes"),
    ],
)
def test_a_size_that_cannot_be_read_is_refused(dims, shapes, advice):
    with pytest.raises(UsageError, match=advice):
        parse_sizes(dims, shapes)


def test_an_input_of_unknown_rank_needs_a_shape():
    inputs = [InputInfo("x", "float32", None), InputInfo("items", "float32", None, "sequence")]
    assert plan_sizes(inputs, {"x": ((2, 3), "--shape")}, {}, {}, {}).declared == {"x": (2, 3)}
    with pytest.raises(UsageError, match="'x' has no shape"):
        plan_sizes(inputs, {}, {}, {}, {})
