"""Generated graphs are valid, varied and determined by their seed."""

import hashlib
import os
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from tests.helpers.models import parse
from tvm_harness.hunt.generator import handlers
from tvm_harness.hunt.generator.evaluating import evaluate
from tvm_harness.hunt.generator.generating import generated_operators
from tvm_harness.hunt.generator.graph_spec import (
    GraphSpec,
    InvalidGraph,
    NodeSpec,
    graph_spec_of,
    read_graph_spec,
)
from tvm_harness.hunt.generator.text_format import read_text_graph, save_as_text
from tvm_harness.hunt.jobs import GenerateGraph, SaveAsText, Simplify
from tvm_harness.hunt.records import contains
from tvm_harness.wire import tensors
from tvm_harness.workers.compiler.environment import TvmEnvironment

SEEDS = st.integers(0, 2**32)


def seeded(count):
    return settings(max_examples=count, derandomize=True, deadline=None, database=None)


@pytest.fixture(scope="module")
def operators():
    return tuple(TvmEnvironment.at(None).installation.operators)


@pytest.fixture(scope="module")
def generate_graph(operators, tmp_path_factory):
    path = tmp_path_factory.mktemp("generated") / "graph.onnx"
    return lambda seed, **more: handlers.generate_graph(
        GenerateGraph(str(seed), operators, path, **more)
    )


def assert_valid(generated):
    """Check it with onnx and onnxruntime alone, on the files that a user would get."""
    model = onnx.load(generated.file)
    onnx.checker.check_model(model, full_check=True)
    onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True, data_prop=False)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    session = onnxruntime.InferenceSession(generated.file, options)
    outputs = session.run(None, dict(np.load(generated.beside(".inputs.npz"))))
    expected = tensors.read(generated.beside(".expected.tensors"))
    for declared, output, stored in zip(model.graph.output, outputs, expected, strict=True):
        assert np.isfinite(output).all()
        np.testing.assert_array_equal(output, stored, strict=True)
        sizes = declared.type.tensor_type.shape.dim
        for size, real in zip(sizes, output.shape, strict=True):
            assert not size.HasField("dim_value") or size.dim_value == real
    read = {name for node in model.graph.node for name in node.input}
    assert all(value.name in read for value in (*model.graph.input, *model.graph.initializer))


@seeded(250)
@given(SEEDS)
def test_a_generated_graph_is_valid_and_finite(generate_graph, seed):
    assert_valid(generate_graph(seed))


@pytest.mark.slow
@seeded(12)
@given(SEEDS)
@example(2452)  # it has a Constant node, which has no input
def test_every_simpler_graph_is_valid_too(generate_graph, seed):
    generated, tried = generate_graph(seed), frozenset()
    whole = generated.beside(".onnx")
    while (simpler := handlers.simplify(Simplify(whole, tried, whole.with_stem("part")))).generated:
        assert_valid(simpler.generated)
        assert len(simpler.generated.features) <= len(generated.features)
        tried = tried.union(simpler.changes)


@seeded(60)
@given(SEEDS)
def test_a_graph_avoids_the_given_patterns(generate_graph, seed):
    part = generate_graph(seed).features[:1]
    assert not contains(generate_graph(seed, avoided=(part,)).features, part)


def test_the_same_seed_gives_the_same_files_in_any_process(generate_graph, operators, tmp_path):
    script = f"""
import hashlib, pathlib
from tvm_harness.hunt.generator.handlers import generate_graph
from tvm_harness.hunt.jobs import GenerateGraph
for seed in reversed(range(40)):
    graph = generate_graph(GenerateGraph(str(seed), {operators!r}, pathlib.Path("g.onnx")))
    files = (graph.beside(suffix).read_bytes() for suffix in (".onnx", ".inputs.npz"))
    print(hashlib.sha256(b"".join(files)).hexdigest())
"""

    def digest(seed):
        generated = generate_graph(seed)
        files = (generated.beside(suffix).read_bytes() for suffix in (".onnx", ".inputs.npz"))
        return hashlib.sha256(b"".join(files)).hexdigest()

    environment = os.environ | {"PYTHONHASHSEED": "12345"}
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment)
    ours = [digest(seed) for seed in range(40)]
    assert printed.decode().split()[::-1] == ours
    assert len(set(ours)) == len(ours)


@pytest.mark.slow
def test_graphs_cover_the_operators_and_their_rare_forms(generate_graph, operators):
    nodes = [node for seed in range(700) for node in generate_graph(seed).features]
    forms = [
        *({"Conv", form} for form in ("group", "dilations", "pads", "strides", "0 of rank 3")),
        {"MaxPool", "ceil_mode"},
        {"ReduceSum", "negative axes"},
        *({"MatMul", f"{side} of rank 1"} for side in (0, 1)),
        *({"Add", form} for form in ("unlike shapes", "1 of rank 0", "1 constant", "0 symbolic")),
        *({f"0 {kind}"} for kind in ("float16", "float64", "signed", "unsigned", "bool")),
        {"1 repeated"},
        {"0 of rank 5"},
    ]
    assert [form for form in forms if not contains(nodes, (frozenset(form),))] == []
    assert len(generated_operators(operators)) > 0.9 * len(operators)
    assert sum(contains(nodes, (frozenset([op]),)) for op in operators) > 0.8 * len(operators)


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        ("float[3] x, float[2,3] s", "y = PRelu(x, s)"),
        ("float[2,3] x, float[1] s", "y = Clip(x, s)"),
        ("int32[2,3] x", "y = ReduceMean(x)"),
        ("float[2,3] x, bool[1,2] c", "y = Compress(x, c)"),
        ("float[3] x", 'p = Constant<value_ints=[1, 1]>() y = Pad<mode="wrap">(x, p)'),
        ("float[2,3] x", "a = Constant<value_ints=[1, -1]>() y = ReduceSum(x, a)"),
        ("float[1,1,2] x", "y = MaxPool<kernel_shape=[3]>(x)"),
        ("float[3] x, float[2] u", "i = Constant<value_ints=[1, 1]>() y = ScatterElements(x,i,u)"),
    ],
)
def test_what_onnxruntime_runs_and_onnx_leaves_undefined_is_rejected(inputs, body):
    model = parse(f"g ({inputs}) => (y) {{ {body} }}")
    feeds = {}
    for value in model.graph.input:
        declared = value.type.tensor_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type)
        feeds[value.name] = np.ones([size.dim_value for size in declared.shape.dim], dtype)
    with pytest.raises(InvalidGraph, match="the specification forbids"):
        evaluate(graph_spec_of(model, feeds))


@seeded(100)
@given(SEEDS)
def test_a_graph_that_is_saved_as_text_reads_back_exactly(generate_graph, seed):
    generated = generate_graph(seed)
    binary, text = generated.beside(".onnx"), generated.beside(".onnxtxt")
    assume(save_as_text(SaveAsText(binary, text)))
    original, again = read_graph_spec(binary), read_text_graph(text)
    assert again.model() == original.model()
    np.testing.assert_equal(dict(again.feeds), dict(original.feeds))


@pytest.mark.parametrize(
    ("op", "dtype", "fits", "overflows"),
    [
        ("Add", "uint8", (20, 200), (20, 243)),
        ("Sub", "uint8", (5, 3), (3, 5)),
        ("Mul", "int16", (90, 90), (256, 256)),
        ("Neg", "int8", (-127,), (-128,)),
        ("Abs", "int8", (-127,), (-128,)),
    ],
)
def test_a_node_that_overflows_an_integer_is_refused(op, dtype, fits, overflows):
    def graph(values):
        leaves = {f"v{n}": np.array(value, dtype, ndmin=1) for n, value in enumerate(values)}
        return GraphSpec(18, (NodeSpec(op, tuple(leaves), ("y",)),), leaves)

    assert evaluate(graph(fits))["y"].dtype == dtype
    with pytest.raises(InvalidGraph, match="overflows"):
        evaluate(graph(overflows))
