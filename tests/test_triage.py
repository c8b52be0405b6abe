import json
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import onnx
import pytest

from haystack import planted
from support import DATA, needs_nvcc, run_reproducer
from tvm_harness.failures.messages import condense
from tvm_harness.triage.findings import describe
from tvm_harness.triage.investigation import investigate
from tvm_harness.triage.subgraphs import subgraphs_of
from tvm_harness.triage.variations import vary

KNOWN = json.loads((DATA / "case_outcomes.json").read_text())
GUILTY = {name: known["guilty_pass"] for name, known in KNOWN.items() if "guilty_pass" in known}


def triage(lab, levels="0,1,2,3", budget=300, **options):
    session, cases = lab.open(levels=levels, jobs=2, **options)
    return investigate(session, cases, budget, None, lambda _: None)


def reproduce(found):
    return run_reproducer(found.folder)


def assert_reproduces(found):
    """It must fail as the harness does on the reduced model, and not by a mistake of its own."""
    done = reproduce(found)
    said = (Path(found.folder) / "report.md").read_text().split("```text\n")[1].partition("\n")[0]
    assert done.returncode == 1
    if found.outcome.is_wrong_answer:
        assert (said in done.stderr, "Traceback" in done.stderr) == (True, False), done.stderr
    else:
        error = re.split(r"(?m)^[\w.]+(?:Error|Implemented): ", done.stderr)[-1]
        assert condense(error)[0].partition("\n")[0] in said, done.stderr


def without_the_pass_at_fault(found):
    script = Path(found.reproducer)
    lines = script.read_text().splitlines(keepends=True)
    script.write_text("".join(line for line in lines if "# the pass at fault" not in line))
    return reproduce(found)


@pytest.mark.parametrize("name", GUILTY)
def test_the_pass_at_fault_is_named(lab, name):
    lab.shipped(name)
    found = triage(lab)
    assert (found.outcome, found.guilty_pass) == (KNOWN[name]["0.27"][3], GUILTY[name])
    assert (found.failing_level, found.passing_level) == ("3", "2")
    lab.write("pyproject.toml", "[tool" + describe(found).partition("\n[tool")[2])
    assert lab.run(levels="safe").outcome == "pass"


@pytest.mark.parametrize(
    ("name", "fault", "level"),
    [
        ("lstm_step", "importer", "0"),
        ("conv_transpose_output_shape", "importer", "0"),
        ("dyn_resize", "importer", "0"),
        ("dyn_broadcast", "lowering", "0"),
    ],
)
def test_where_no_pass_is_at_fault(lab, name, fault, level):
    lab.shipped(name)
    found = triage(lab, "2")
    assert (found.guilty_pass, found.fault, found.failing_level) == (None, fault, level)
    assert_reproduces(found)


def test_a_real_segfault(lab):
    lab.shipped("conv_batch_norm")
    found = triage(lab, "3-no-FoldConstant")
    assert (found.outcome, found.guilty_pass) == ("crash", "ConvertLayout")
    assert reproduce(found).returncode == 1


def test_a_pass_inside_a_users_function(lab):
    lab.shipped("spatial_gate")
    lab.settings(mine="segfault")
    found = triage(lab, "mine")
    assert (found.guilty_pass, len(found.reduced_nodes)) == ("Doomed", 1)
    assert reproduce(found).returncode == 1


def quick_or_slow(name):
    is_quick = name in ("deconv_after_conv", "resize_antialias")
    return name if is_quick else pytest.param(name, marks=pytest.mark.slow)


NEEDLES = (
    *("deconv_after_conv", "matmul_of_bias_sum", "matmul_of_row_sum", "max_after_conv"),
    *("parallel_matmul_bias", "resize_antialias"),
)


@pytest.mark.parametrize("name", [quick_or_slow(name) for name in NEEDLES])
def test_a_defect_among_200_nodes(lab, name):
    model = planted(name)
    assert len(model.graph.node) == 200
    assert len({node.op_type for node in model.graph.node}) >= 10
    lab.model("hay", model)
    found = triage(lab)
    assert found.guilty_pass == GUILTY.get(name)
    assert len(onnx.load(found.reduced_model).graph.node) <= 5
    if found.outcome == "wrong-values":
        assert found.first_wrong.tensor == "y"
    assert_reproduces(found)
    if found.guilty_pass:
        assert without_the_pass_at_fault(found).returncode == 0


def test_a_fault_that_exposing_hides_is_not_located_that_way(lab):
    graph = "g (float[4] x) => (float[4] y) { a = Neg(x) b = Exp(a) y = Abs(b) }"
    lab.model("chain", graph)
    lab.settings(mine="wrong_unless_watched")
    found = triage(lab, "mine")
    assert "exposing every tensor changes the failure" in found.first_wrong.how


def test_the_budget_ends_the_search_with_the_best_so_far(lab):
    lab.shipped("parallel_matmul_bias")
    found = triage(lab, "3", budget=1e-6)
    assert (found.ran_out_of_time, len(found.reduced_nodes)) == (True, 4)


def test_the_command_and_its_folder(project):
    project.shipped("matmul_of_row_sum")
    answer = project.cli("triage", "matmul_of_row_sum", "--json", "--add")
    found = json.loads(answer.stdout)
    assert (answer.returncode, found["guilty_pass"]) == (1, "ExpandMatmulOfSum")
    assert "without ExpandMatmulOfSum: pass" in answer.stderr
    folder = Path(found["reproducer"]).parent
    assert (folder / "after.txt").read_text().count("R.matmul") == 2
    assert "\n+" in (folder / "ir.diff").read_text()
    assert "```diff" in (folder / "report.md").read_text()
    added = project.cli("check", "matmul_of_row_sum_reduced", "--opt-level=3", "--json")
    assert json.loads(added.stdout)["cases"][0]["outcome"] == "wrong-values"

    script = folder / "repro.py"
    assert subprocess.run([sys.executable, script], capture_output=True).returncode == 1
    lines = script.read_text().splitlines(keepends=True)
    script.write_text("".join(line for line in lines if "the pass at fault" not in line))
    assert subprocess.run([sys.executable, script], capture_output=True).returncode == 0


def test_a_model_that_passes(project):
    answer = project.cli("triage", project.model("relu"))
    assert (answer.returncode, "relu passes at O0, O1, O2, O3" in answer.stdout) == (0, True)


def test_diff_across_tvm_releases(project, old_python):
    if version("apache-tvm").startswith("0.26"):
        pytest.skip("the installed TVM is the old one")
    project.shipped("gather_elements_negative", "prelu_per_channel", "lstm_step")
    project.cli("check", "*", "--opt-level=0", f"--tvm-python={old_python}")
    project.cli("check", "*", "--opt-level=0")
    upgrade = project.cli("diff")
    assert upgrade.returncode == 0
    assert "tvm 0.26.0 → 0.27" in upgrade.stdout
    assert "Fixed (2)\n  gather_elements_negative-llvm-O0: wrong-values → pass" in upgrade.stdout
    downgrade = project.cli("diff", "latest", "previous", "--json")
    broke = [change["model"] for change in json.loads(downgrade.stdout)["broke"]]
    assert (downgrade.returncode, broke) == (1, ["gather_elements_negative", "prelu_per_channel"])


def test_the_reproducer_is_not_fooled_by_a_mask(lab):
    graph = "g (float[2,4] x) => (float[2,4] y) <float[4] m = {0, 0, 0, -1e9}> { y = Add(x, m) }"
    lab.model("masked", graph)
    lab.settings(mine="zeroed_beside_a_mask")
    found = triage(lab, "mine")
    assert_reproduces(found)
    assert without_the_pass_at_fault(found).stdout == "TVM agrees with onnxruntime.\n"


def test_the_reproducer_turns_green_where_the_harness_does(lab):
    """Plain comparison would refuse both of these right results."""
    ranks = """g (float[2,6] x) => (float[2,2] v, int64[2,2] i) <int64[1] k = {2}>
        { v, i = TopK(x, k) }"""
    manifest = """inputs.x.values = [[1, 5, 5, 5, 0, 2], [3, 3, 3, 3, 3, 9]]
        comparators = [{ kind = "top-k", outputs = ["v", "i"] }]"""
    lab.model("ranks", ranks, manifest)
    lab.model(
        "faint",
        "g (float[64] x) => (float[64] y) { y = Sigmoid(x) }",
        "inputs.x.range = [-16, -11]",
    )
    lab.settings(ranks=["planted:other_ties", "planted:no_tie"], faint="wrong_shape")
    for name in ("ranks", "faint"):
        found = triage(lab, name, models=name)
        assert_reproduces(found)
        assert without_the_pass_at_fault(found).returncode == 0


def test_a_users_function_runs_every_pass_in_the_harness_and_the_reproducer(lab):
    lab.model("relu")
    lab.settings(mine="wrong_at_level_three")
    found = triage(lab, "mine")
    assert (found.outcome, found.guilty_pass) == ("wrong-values", "Picky")
    assert_reproduces(found)


@needs_nvcc
def test_a_reproducer_for_a_gpu(lab):
    lab.shipped("deconv_after_conv")
    found = triage(lab, "3", target=["cuda -arch=sm_80"], compile_only=True)
    assert found.guilty_pass == "ConvertLayout"
    assert_reproduces(found)
    assert without_the_pass_at_fault(found).stdout == "The model compiles.\n"


def test_a_cut_edge_gets_a_plain_name_also_where_a_branch_reads_it(lab):
    graph = """g (float[1,1,6,6] x, bool c) => (float[1,1,3,3] y) { "/a/Neg" = Neg(x)
        y = If(c) <then_branch = t () => (float[1,1,3,3] r) <int64[4] s = {1,1,3,3}>
            { r = Resize<mode = "linear", antialias = 1>("/a/Neg", , , s) },
        else_branch = e () => (float[1,1,3,3] p)
            { p = MaxPool<kernel_shape = [2,2], strides = [2,2]>("/a/Neg") }> }"""
    lab.model("m", graph)
    found = triage(lab, "0")
    reduced = onnx.load(Path(found.folder) / "reduced.onnx").graph
    assert "a_Neg" in [value.name for value in reduced.input]
    assert_reproduces(found)


def reduced_operators(found):
    return [node.op_type for node in onnx.load(found.reduced_model).graph.node]


@pytest.mark.parametrize(
    ("name", "operators"),
    [
        ("bf16_isinf", ["IsInf"]),
        ("sequence_insert_output", ["SequenceConstruct", "SequenceInsert"]),
        ("if_big_branch", ["Resize"]),
    ],
)
def test_every_type_and_the_inside_of_an_if(lab, name, operators):
    lab.odd(name)
    found = triage(lab, "0")
    assert reduced_operators(found) == operators
    assert_reproduces(found)


def test_the_inside_of_a_function(lab):
    lab.write(
        "models/m.onnxtxt",
        """<ir_version: 9, opset_import: ["" : 18, "mine" : 1]>
        g (float[1,1,8,8] x) => (float[1,1,4,4] y) { a = Tanh(x) y = mine.Half(a) }
        <domain: "mine", opset_import: ["" : 18]>
        Half (p) => (q) { s = Constant<value = int64[4] {1,1,4,4}>() n = Neg(p)
            r = Resize<mode = "linear", antialias = 1>(n, , , s) q = Abs(r) }""",
    )
    found = triage(lab, "0")
    assert (found.prepare, reduced_operators(found)) == ("inline", ["Resize"])


def test_an_if_that_is_needed_is_emptied(lab):
    graph = """g (float[4] x, bool c) => (float[4] y) { y = If(c) <
        then_branch = t () => (float[4] p) { a = Neg(x) b = Exp(a) p = Add(b, x) },
        else_branch = e () => (float[4] q) { d = Abs(x) q = Tanh(d) }> }"""
    lab.model("m", graph)
    lab.settings(mine="refusing_an_if")
    (choice,) = onnx.load(triage(lab, "mine").reduced_model).graph.node
    assert [n.op_type for a in choice.attribute for n in a.g.node] == ["Identity", "Identity"]


def test_the_node_that_lost_a_shape_is_named_and_no_node_can_go(lab):
    found = triage(lab, "0", models=DATA / "exports/bert_dynamo.onnx")
    assert (found.lost_shape.node[:5], found.lost_shape.shapeless_at[:3]) == ("Range", "Add")
    assert "shape lost   Range" in describe(found)
    session, (case,) = lab.open(found.reduced_model)
    with subgraphs_of(session, whole := vary(session, case)) as subgraphs:
        every = range(len(subgraphs.graph.nodes))
        parts = (
            subgraphs.part([n for n in every if n != gone], (), found.failure) for gone in every
        )
        assert not any(part and part.fails_like(whole) for part in parts)


def test_a_cut_edge_keeps_its_sizes_and_their_relations(lab):
    graph = """g (float[N,M] x) => (float[?,?] y, float[?,?] z, float[?,?] t) {
        s = Shape(x) a = Neg(x) same = Reshape(a, s) twice = Concat<axis = 0>(same, x)
        y = Add(same, a) z = Concat<axis = 0>(twice, a) t = Abs(twice) }"""
    lab.model("m", graph)
    session, (case,) = lab.open(dim=["N=3,M=5"])
    with subgraphs_of(session, vary(session, case)) as subgraphs:

        def shapes(*keep):
            return subgraphs.part(keep).model.bound.shapes

        assert shapes(4) == {"same": ("N", "M"), "a": ("N", "M")}
        assert shapes(6) == {"twice": ("n0", "M")}
        assert shapes(5) == {"twice": (6, "M"), "a": (3, "M")}
        assert shapes(2) == {"a": (3, 5)}


def test_the_reproducer_serves_git_bisect(lab):
    """1 is for this defect alone, and 125 for a TVM of which nothing can be told."""
    lab.shipped("matmul_of_bias_sum")
    script = Path(triage(lab, "3").reproducer)
    text = script.read_text()
    for old, new in (
        ("import tvm\n", "import tvm_that_did_not_build\n"),
        ("('ExpandMatmulOfSum')", "('RenamedSince')"),
        ("('ExpandMatmulOfSum')", "('BindSymbolicVars', ({'absent': 1},))"),
    ):
        assert old in text
        script.write_text(text.replace(old, new))
        assert subprocess.run([sys.executable, script], capture_output=True).returncode == 125
