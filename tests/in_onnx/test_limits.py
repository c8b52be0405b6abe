"""Large and deep inputs work up to the stated limits, and are rejected by name beyond them."""

import numpy as np
import onnx
import pytest
from onnx import helper

from tests.helpers.models import HEADER, parse
from tvm_harness.core.result import MAX_MESSAGE_LENGTH
from tvm_harness.wire import tensors


def test_a_chain_of_diamonds_is_walked_once(lab):
    steps = (
        f"a{i}, b{i} = Split<num_outputs=2>(t{i}) t{i + 1} = Concat<axis=0>(b{i}, a{i})"
        for i in range(40)
    )
    lab.model("diamonds", f"g (float[2,2] t0) => (float[2,2] t40) {{ {' '.join(steps)} }}")
    assert lab.run().outcome == "pass"


def test_an_index_is_followed_down_a_long_chain(lab):
    steps = " ".join(f"t{i + 1} = Identity(t{i})" for i in range(5000))
    lab.model(
        "chain", f"g (int64[99] t0, float[2] x) => (float[99] y) {{ {steps} y = Gather(x, t5000) }}"
    )
    assert set(tensors.read(lab.prepared().input_sets[0].inputs)[0]) == {0, 1}


@pytest.mark.slow
def test_a_long_chain_runs(lab):
    steps = " ".join(f"t{i + 1} = Transpose(t{i})" for i in range(5000))
    lab.model("chain", f"g (float[2,2] t0) => (float[2,2] t5000) {{ {steps} }}")
    assert lab.run().outcome == "pass"


def nested(depth):
    def branch(name, operator):
        output = helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [2])
        return helper.make_graph([helper.make_node(operator, ["x"], [name])], name, [], [output])

    model = parse("g (float[2] x, bool c) => (float[2] y) { y = Neg(x) }")
    graph = model.graph
    # Build it from the outside in, since protobuf cannot copy so deep a graph.
    for level in range(depth):
        (node,) = graph.node
        node.op_type, node.input[0] = "If", "c"
        node.attribute.append(helper.make_attribute("else_branch", branch(f"e{level}", "Abs")))
        node.attribute.append(helper.make_attribute("then_branch", branch(f"t{level}", "Neg")))
        graph = node.attribute[-1].g
    return model


def test_nesting(lab):
    lab.model("deep", nested(30))
    assert lab.prepared().original.info.operators == ("Abs", "If", "Neg")
    lab.model("deep", nested(40))
    result = lab.run()
    assert result.outcome == "bad-input"
    assert "deep.onnx: its subgraphs are nested deeper than 30 levels" in result.failure.message


def test_a_manifest_of_too_many_combinations_costs_only_itself(lab):
    lists = "\n".join(f"each.k{index} = {list(range(10))}" for index in range(8))
    lab.write("models/family.toml", f"[source]\nbuilder = 'b.py:f'\n{lists}")
    lab.model("good")
    family, good = lab.run_all()
    assert family.outcome == "bad-input"
    assert good.outcome == "pass"
    assert "100,000,000 combinations; the limit is 10,000" in family.failure.message


def test_a_parse_error_in_one_long_line_is_short(lab):
    weights = "1.5, " * 70_000
    lab.write(
        "models/m.onnxtxt",
        f"{HEADER.strip()} g () => (float y) <float[9] k = {{{weights} ?}}> {{}}",
    )
    said = lab.run().failure.message.partition("m.onnxtxt: not valid ONNX text: ")[2]
    assert 0 < len(said) <= 300


def test_any_message_keeps_its_start_and_its_end(lab):
    lab.write("models/b.py", "def f(): raise ValueError('start' + 'x' * 10**6 + 'end')")
    lab.write("models/m.toml", "source.builder = 'b.py:f'")
    message = lab.run().failure.message
    assert len(message) <= MAX_MESSAGE_LENGTH
    assert "ValueError: start" in message
    assert message.endswith("end")


@pytest.mark.slow
def test_a_model_of_over_2_gib(lab):
    model = parse(
        "g (int64[5] i) => (float[5,1024] y) { a = Gather(p, i) b = Gather(q, i) y = Add(a, b) }"
    )
    rows, size = 280_000, 280_000 * 1024 * 4
    with (lab.root / "models/big.data").open("wb") as file:
        for index, name in enumerate("pq"):
            np.random.default_rng(index).random((rows, 1024), np.float32).tofile(file)
            tensor = model.graph.initializer.add(name=name, dims=[rows, 1024], data_type=1)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in {
                "location": "big.data",
                "offset": index * size,
                "length": size,
            }.items():
                tensor.external_data.add(key=key, value=str(value))
    lab.model("big", model)
    result = lab.run(memory_limit="12G")
    assert result.outcome == "pass", result.describe()
    assert result.build.library_bytes > 2**31
