"""Every model is judged or said not to be, and each fault is laid on whoever has it."""

import http.server
import json
import resource
import shlex
import subprocess
import sys
import threading
import zipfile

import numpy as np
import onnx
import pytest
from onnx import helper

from support import DATA, RELU, UNJUDGEABLE, parse
from tvm_harness.wire import tensors

ODD = DATA / "odd-models"
ACOS = "g (double[3] x) => (double[3] y) { y = Acos(x) }"


@pytest.mark.parametrize(
    ("name", "reference", "outcome"),
    [
        ("double_acos", "ONNX's reference evaluator", "pass"),
        # TVM's importer ignores the axis of an old broadcast.
        ("add_opset6", "onnxruntime after ONNX's version converter", "import-error"),
    ],
)
def test_another_reference_stands_in_and_is_named(lab, name, reference, outcome):
    lab.odd(name)
    result = lab.run()
    assert (result.outcome, result.reference) == (outcome, reference)
    assert f"the reference is {reference}" in result.notes[0]
    assert lab.run(suite="shapes").outcome == outcome


def test_an_old_broadcast_keeps_its_axis(lab):
    lab.odd("add_opset6")
    sets = lab.prepared().input_sets
    assert len(sets) > 1
    for each in sets:
        (x, b), (y,) = tensors.read(each.inputs), tensors.read(each.expected)
        assert np.array_equal(y, x + b[:, None])


def test_a_stand_in_catches_a_wrong_build(lab):
    lab.model(
        "m", "g (double[1,1,4,4] x, double[1,1,1,1] w) => (double[1,1,4,4] y) {y = Conv(x, w)}"
    )
    lab.write("faults.json", json.dumps({"x": "R.negative(y)"}))
    lab.settings(bad="by_expression")
    assert [result.outcome for result in lab.run_all(levels="0,bad")] == ["pass", "wrong-values"]


def test_a_bfloat16_output_with_no_shape(lab):
    model = parse("g (bfloat16[2,3] a, bfloat16[3,2] b) => (bfloat16[2,2] y) { y = MatMul(a, b) }")
    model.graph.output[0].type.tensor_type.ClearField("shape")
    lab.model("m", model)
    assert lab.run().outcome == "pass"


def test_stored_outputs_stand_in_before_the_evaluator(lab):
    lab.model("zoo/model", ACOS)
    x = np.array([-0.5, 0, 0.5])
    lab.store("zoo/test_data_set_0", input_0=x, output_0=np.arccos(x))
    assert (lab.run().outcome, lab.run().reference) == ("pass", "the stored outputs")
    lab.store("zoo/test_data_set_0", output_0=np.arcsin(x))
    assert lab.run().outcome == "wrong-values"


def test_stored_outputs_are_checked_and_a_clash_is_named(lab):
    lab.model("zoo/model")
    x = np.float32([[1, -2, 3], [-4, 5, 6]])
    lab.store("zoo/test_data_set_0", input_0=x, output_0=np.maximum(x, 0) * np.float32(1.0005))
    assert lab.run().outcome == "pass"
    lab.store("zoo/test_data_set_1", input_0=x, output_0=x)
    clash = lab.run()
    assert clash.outcome == "bad-input"
    assert "test_data_set_1/output_0.pb: onnxruntime does not give these" in clash.failure.message
    lab.write("models/zoo/model.toml", "inputs.x.values = [[1, 2, 3], [4, 5, 6]]")
    assert "the outputs in test_data_set_0 are not checked" in lab.run().warnings[0]
    lab.store("zoo/test_data_set_0", output_1=x)
    assert "output_1.pb: the model has only 1 output" in lab.run().failure.message


def test_an_unjudged_model_fails_until_it_is_accepted(project):
    project.model("good")
    project.model("custom", UNJUDGEABLE)
    project.settings("opt-levels = [0]")

    def codes(*words):
        return project.pytest("suites/", *words).ret, project.cli("gate").returncode

    assert codes() == (1, 1)
    assert "custom-llvm-O0: no-reference" in project.cli("gate").stdout
    assert codes("--update-expectations") == codes() == (0, 0)
    assert project.cli("check", "*").returncode == 0
    project.model("custom", parse(RELU))
    assert codes() == (1, 1)
    assert "expected no-reference" in project.cli("gate").stdout


@pytest.mark.parametrize(
    ("graph", "name", "content"),
    [
        (
            "g (float[N,4] x) => (float[2,4] y) <int64[2] s = {2,4}> { y = Reshape(x, s) }",
            "m.toml",
            "inputs.x.shape = [5, 4]",
        ),
        (
            "g (float[4] x, int64[1] i) => (float[1] y) { y = Gather(x, i) }",
            "m.inputs.json",
            '{"i": [9]}',
        ),
    ],
)
def test_inputs_that_the_model_refuses_are_the_users_mistake(lab, graph, name, content):
    lab.model("m", graph)
    lab.write(f"models/{name}", content)
    result = lab.run()
    assert result.outcome == "bad-input"
    assert f"models/{name}: onnxruntime rejects these inputs" in result.failure.message


def test_a_reference_that_needs_too_much_memory_is_the_machines_fault(lab):
    graph = """g (float[1] x) => (float y) <int64[2] s = {20000, 20000}>
        { e = Expand(x, s) t = Tanh(e) y = ReduceSum<keepdims=0>(t) }"""
    lab.model("big", graph)
    result = lab.run(memory_limit="600M")
    assert (result.outcome, "--memory-limit" in result.failure.message) == ("device-error", True)


def test_a_file_that_cannot_be_written_is_the_machines_fault(project):
    def limited():
        resource.setrlimit(resource.RLIMIT_FSIZE, (6000, 6000))

    command = [sys.executable, "-m", "tvm_harness", "check", project.model("relu"), "--json"]
    words = ["--opt-level=0", "--no-cache", "--update-expectations"]
    done = subprocess.run([*command, *words], preexec_fn=limited, capture_output=True, text=True)
    (case,) = json.loads(done.stdout)["cases"]
    assert (done.returncode, case["outcome"]) == (3, "device-error"), case["failure"]
    assert not (project.results / "expectations").exists()


def test_a_full_temporary_folder_is_the_machines_fault(project):
    script = "mount -t tmpfs -o size=8k none full && TMPDIR=$PWD/full exec $0 -m tvm_harness $@"
    (project.root / "full").mkdir()
    if subprocess.run(["unshare", "-rm", "mount", "-t", "tmpfs", "none", "full"]).returncode:
        pytest.skip("this machine lets no process mount a file system of its own")
    words = ["check", project.model("relu"), "--opt-level=0", "--no-cache", "--json"]
    done = subprocess.run(
        ["unshare", "-rm", "sh", "-c", script, sys.executable, *words], capture_output=True
    )
    (case,) = json.loads(done.stdout)["cases"]
    assert (done.returncode, case["outcome"]) == (3, "device-error"), case["failure"]


def test_a_random_output_is_checked_for_all_but_its_values(lab):
    graph = """g (float[8,8] x) => (float[8,8] y, float[8,8] z) <float p = {0.5}, bool t = {TRAINS}>
        { d = Dropout(x, p, t) y = Neg(d) z = Neg(x) }"""
    lab.model("m", graph.replace("TRAINS", "1"))
    lab.settings(bad="by_expression")
    result = lab.run()
    assert (result.outcome, result.warnings) == (
        "pass",
        ("output y is random, so its values are not compared",),
    )
    y, z = (f"relax.TupleGetItem(y, {index})" for index in (0, 1))
    for fault, outcome in (
        (f"R.sum({y}), {z}", "wrong-shape"),
        (f"{y}, R.negative({z})", "wrong-values"),
    ):
        lab.write("faults.json", json.dumps({"x": f"relax.Tuple([{fault}])"}))
        assert lab.run(levels="bad").outcome == outcome
    lab.model("m", graph.replace("TRAINS", "0"))
    assert (lab.run().outcome, lab.run().warnings) == ("pass", ())


def test_a_given_value_overrides_a_default(lab):
    lab.odd("default_overridden")
    sets = lab.prepared().input_sets
    assert len(sets) > 1
    for each in sets:
        x, y = tensors.read(each.inputs)[0], tensors.read(each.expected)[0]
        assert np.array_equal(y, x * np.float32([2, 3, 4]))
    assert lab.run().outcome == lab.run(prepare="fold").outcome == "pass"


def test_nodes_out_of_order_are_the_models_fault(lab):
    lab.odd("unsorted_nodes")
    result = lab.run()
    assert (result.outcome, "out of order" in result.failure.message) == ("bad-input", True)


def test_a_local_function_is_called_that_and_folding_gets_past_it(project):
    project.odd("local_function")
    said = project.cli("check", "local_function", "--opt-level=0").stdout
    assert "Twice is a local function" in said
    assert "--prepare=fold, which inlines the model's local functions: Twice" in said
    assert project.cli("check", "local_function", "--opt-level=0", "--prepare=fold").returncode == 0


def test_folding_adds_no_attribute(lab):
    lab.odd("ms_attention")
    assert lab.run().outcome == lab.run(prepare="fold").outcome == "pass"


def test_a_map_as_an_output_is_no_fault_of_onnxruntimes(lab):
    model = parse("g (float[2,3] x) => (float[2,3] y) { p = Softmax(x) }")
    zip_map = helper.make_node(
        "ZipMap", ["p"], ["y"], domain="ai.onnx.ml", classlabels_int64s=[0, 1, 2]
    )
    model.graph.node.append(zip_map)
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    scores = helper.make_map_type_proto(
        onnx.TensorProto.INT64, helper.make_tensor_type_proto(1, [])
    )
    model.graph.output[0].type.CopyFrom(helper.make_sequence_type_proto(scores))
    lab.model("classifier", model)
    result = lab.run()
    assert (result.outcome, "ZipMap" in result.failure.message) == ("import-error", True)


def test_every_input_file_beside_a_model_is_used_or_refused_by_name(lab):
    lab.model("m", "g (float[4] x) => (float[4] y) { y = Sigmoid(x) }")
    np.savez(lab.root / "models/m.inputs.npz", x=np.arange(4.0))
    np.save(lab.root / "models/m.inputs.npy", np.zeros(4))
    lab.write("models/m.inputs.json", '{"x": [NaN, NaN, NaN, NaN]}')
    lab.store("test_data_set_0", input_0=np.float32([1, 2, 3, 4]))
    names = [each.name for each in lab.prepared().input_sets]
    assert names == ["m.inputs.npz", "m.inputs.json", "m.inputs.npy", "test_data_set_0"]
    assert len(lab.run().warnings) == 2
    csv = lab.write("models/m.inputs.csv", "1,2,3,4")
    assert lab.run().failure.message.startswith("models/m.inputs.csv: ")
    csv.unlink()
    lab.model("other")
    assert "test_data_set_0: it could belong to m or other" in lab.run("m").failure.message


def test_what_no_case_uses_is_named(project):
    project.model("good")
    project.write("models/godo.inputs.json", "{}")
    project.write("models/family.toml", "source = { builder = 'b.py:f', each.n = [] }")
    entry = "models = ['deleted']\ntarget = 'llvm'\nlevels = [0]\ntvm = '0.27'\noutcome = 'crash'"
    project.write("results/expectations/accuracy.toml", f"format = 1\n[[expect]]\n{entry}")
    run = project.pytest("suites/", "--opt-level=0")
    run.assert_outcomes(failed=1, passed=1)
    lines = [
        "*not in the zoo: deleted",
        "*godo.inputs.json is not used*",
        "*family.toml: *`each.n` is empty*",
    ]
    run.stdout.fnmatch_lines(lines)
    (project.root / "more").mkdir()
    project.settings("models = ['models', 'mroe']")
    run = project.pytest("suites/")
    assert run.ret != 0
    run.stdout.fnmatch_lines(["*`models` names mroe, which is no folder; did you mean 'more'?"])


def test_a_namesake_from_outside_keeps_its_own_baseline(project):
    project.model("model")
    outside = project.write(
        "export/model.onnx", parse(RELU.replace("Relu", "Neg")).SerializeToString()
    )
    project.settings("opt-levels = [0]\nlatency.threshold = 9")

    def verdict(model, *words):
        (case,) = json.loads(project.cli("check", model, "--latency", "--json", *words).stdout)[
            "cases"
        ]
        return case["measurement"]["verdict"]

    assert verdict("model", "--update-baseline") == "recorded"
    assert verdict(outside) == "no-baseline"
    assert verdict(outside, "--update-baseline") == "recorded"
    assert verdict("model") == verdict(outside) == "unchanged"
    # Where release 0.1.0 kept it.
    bare = project.results / "baselines/local/model-llvm-O0.json"
    (own,) = set(bare.parent.iterdir()) - {bare}
    own.replace(bare)
    assert verdict(outside) == "unchanged"


@pytest.mark.parametrize("name", ["com,ma", "-dash"])
def test_the_printed_commands_work_for_odd_names(project, name):
    project.model(name, "g (float[2] x) => (float[2] y) { y = Celu(x) }")
    project.pytest("suites/", "--opt-level=0")
    (first,) = project.last_run().cases
    assert project.pytest(*shlex.split(first.repeat)[1:]).parseoutcomes() == {"failed": 1}
    assert project.cli(*shlex.split(first.shrink)[1:]).returncode == 1


def test_a_pytorch_file_gets_advice(lab):
    with zipfile.ZipFile(lab.root / "net.pt2", "w") as archive:
        archive.writestr("archive_format", "pt2")
    assert "export it with torch.onnx.export" in lab.run("net.pt2").failure.message


def test_external_data_whose_name_begins_with_dots(lab):
    model = parse("g (float[300] x) => (float[300] y) { y = Add(x, w) }")
    weights = model.graph.initializer.add(name="w", dims=[300], data_type=1, data_location=1)
    weights.external_data.add(key="location", value="..w.bin")
    lab.write("models/..w.bin", np.arange(300, dtype="f").tobytes())
    lab.model("m", model)
    assert lab.run().outcome == "pass"


def test_a_mistyped_repository_is_an_error(project, monkeypatch):
    class Hub(http.server.BaseHTTPRequestHandler):
        """As the Hub answers anyone who has no token."""

        def do_HEAD(self):
            self.send_response(401)
            self.send_header("X-Error-Code", "RepoNotFound")
            self.end_headers()

        do_GET = do_HEAD

    project.write("models/m.toml", "source = { huggingface = 'some/typo', file = 'model.onnx' }")
    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.server_port}")
        answer = project.cli("check", "m", "--opt-level=0")
        hub.shutdown()
    assert (
        answer.returncode,
        "m.toml: some/typo/model.onnx: there is no such repo" in answer.stdout,
    ) == (2, True)
