"""`tvm-harness assess`: blockers, the choice of a level, and the exported build script."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.helpers.models import DATA, DYNAMIC, PRODUCT
from tests.helpers.projects import cli, cli_process
from tests.helpers.tools import needs_nvcc
from tvm_harness.assess.assessment import AssessOptions
from tvm_harness.assess.assessment import assess as assess_cases
from tvm_harness.assess.attempts import Listener
from tvm_harness.core.assessment import Assessment, LevelTrial
from tvm_harness.core.measurement import Ratio
from tvm_harness.report.assessment import describe_assessment
from tvm_harness.store.output_folders import OutputFolder

ONLY_TVM_ONNX_AND_NUMPY = (
    "import runpy, sys; sys.modules.update(tvm_harness=None, onnxruntime=None, scipy=None); "
    "runpy.run_path(sys.argv[1], run_name='__main__')"
)
SHAPE_ARITHMETIC = """g (float[N,6] x) => (float[?,?] y) <int64[2] k = {1, 2}, int64[2] m = {1, 2}>
    { s = Shape(x) d = Div(s, k) t = Mul(d, m) r = Reshape(x, t) y = Tanh(r) }"""
QUICK = "latency.budget = 0.2"


def assess(lab, levels="0", models="*", budget=300, **options):
    if not (lab.root / "pyproject.toml").exists():
        lab.settings(QUICK)
    session, cases = lab.open(models, levels, jobs=2, **options)
    out, silent = OutputFolder(lab.root / "out"), Listener(lambda _: None, lambda *_: None)
    found = assess_cases(session, cases, AssessOptions(budget), out, silent).assessment
    out.commit()
    return found


def run_script(script):
    command = [sys.executable, "-c", ONLY_TVM_ONNX_AND_NUMPY, script]
    return subprocess.run(command, cwd="/", capture_output=True, text=True, check=False)


def causes(found):
    return [(each.operator, each.outcome, len(each.nodes)) for each in found.blockers]


@pytest.mark.integration
def test_the_command_exports_what_passed(project):
    project.settings(QUICK)
    model = project.write("exports/net.onnx", b"")
    onnx.save(onnx.parser.parse_model(project.model("net", SHAPE_ARITHMETIC).read_text()), model)
    (project.root / "models/net.onnxtxt").unlink()
    answer = project.cli("assess", model, "--opt-level=0,2", "--out=out", "--json")
    found = json.loads(answer.stdout)
    assert answer.returncode == 0
    assert found["verdict"] == "ready"
    assert found["prepare"] == "repair"
    assert [way["prepare"] for way in found["failed_ways"]] == [None]
    assert found["blockers"] == []
    assert found["opt_level"] in (0, 2)
    onnx.checker.check_model(found["model"])
    assert "Div" not in [node.op_type for node in onnx.load(found["model"]).graph.node]
    script = Path(found["script"])
    assert len(script.read_text().splitlines()) < 100
    assert run_script(script).stdout == "The build gives the stored outputs.\n"

    changed = onnx.load(found["model"])
    changed.graph.node[-1].op_type = "Erf"
    onnx.save(changed, found["model"])
    assert run_script(script).returncode == 1

    assert project.cli("gate", found["run"]).returncode == 0
    assert "net is ready on native, with --prepare=repair" in project.cli("report").stdout
    shutil.copy(found["manifest"], project.root / "models")
    shutil.copy(model, project.root / "models")
    assert project.cli("check", "net", "--opt-level=0").returncode == 0


def test_the_command_names_all_three_blockers(tmp_path):
    answer = cli(tmp_path, "assess", DATA / "odd-models/three_blockers.onnxtxt", "--json")
    found = json.loads(answer.stdout)
    assert answer.returncode == 1
    assert found["verdict"] == "blocked"
    assert found["script"] is None
    assert [(each["operator"], each["outcome"]) for each in found["blockers"]] == [
        ("LSTM", "import-error"),
        ("MaxPool", "import-error"),
        ("Resize", "wrong-values"),
    ]
    assert cli(tmp_path, "gate", found["run"]).returncode == 1


def test_it_will_not_write_over_the_model(project):
    model = project.model("m")
    answer = project.cli("assess", model, "--out=models")
    assert answer.returncode == 2
    assert "the model itself is there" in answer.stderr


def test_blockers_are_grouped_by_cause_and_found_in_both_branches(lab):
    resize = 'Resize<mode = "linear", antialias = 1>'
    graph = f"""g (float[1,1,8,8] x, bool c) => (float[1,1,4,4] y, float[1,1,4,4] z, bool[2] m)
        <int64[4] s = {{1,1,4,4}}, bfloat16[2] h = {{1, 2}}> {{
        one = {resize}(x, , , s) n = Abs(x) two = {resize}(n, , , s) z = Add(one, two)
        y = If(c) <then_branch = t () => (float[1,1,4,4] p) {{ p = Abs(z) }},
            else_branch = e () => (float[1,1,4,4] q) {{ q, at = MaxPool<kernel_shape = [1,1]>(z)
            }}> top = ReduceMax<keepdims = 0>(x) wide = Cast<to = 1>(h) sum = Add(wide, top)
        m = IsNaN(sum) }}"""
    lab.model("m", graph)
    found = assess(lab)
    assert ("Resize", "wrong-values", 2) in causes(found)
    assert {each.operator for each in found.blockers} == {"Resize", "MaxPool"}
    assert found.unexamined is None


def test_a_cut_invents_no_blocker_and_hides_no_lost_shape(lab):
    graph = """g (float[6] x) => (float[?,?] y, float[?,?] z) { at = NonZero(x) f = Cast<to = 1>(at)
        noise = RandomNormalLike(f) y = Mul(noise, f)
        other = NonZero(x) o = Cast<to = 1>(other) z = Add(o, f) }"""
    lab.model("m", graph)
    found = assess(lab)
    assert causes(found) == [("RandomNormalLike", "import-error", 1), ("Add", "compile-error", 1)]
    assert found.blockers[1].lost_shape.node.startswith("NonZero")


def test_a_blocker_that_only_extra_inputs_trigger(lab):
    lab.with_input_sets([1.0, 2.0], [-np.inf, 1.0])
    lab.write("models/zoo/model.toml", "")
    assert causes(assess(lab)) == [("IsInf", "wrong-values", 1)]


def test_a_list_that_is_cut_short_says_so(lab):
    lab.odd("three_blockers")
    found = assess(lab, budget=1e-6)
    assert len(found.blockers) == 2
    assert "--budget" in str(describe_assessment(found))


@pytest.mark.integration
def test_a_slower_level_is_not_shipped_and_a_tie_is_called_one(lab):
    lab.model("product", PRODUCT)
    lab.settings("latency = { budget = 3, threshold = 0.5 }", slow="slow_kernel")
    found = assess(lab, "slow,0,2,3")
    slow, zero, two, three = found.levels
    assert slow.standing == "slower"
    assert zero.standing == "tie"
    assert two.standing == "tie"
    assert three.same_as == 2
    assert found.opt_level == 2
    assert "O0 and O2 tie" in str(describe_assessment(found))
    assert zero.seconds.low < zero.seconds.value < zero.seconds.high
    assert next(iter(found.kernels)) == "fused_matmul_relu"
    assert found.onnxruntime_seconds > 0
    assert [each.was_tried for each in found.advice if "CPU" in each.text] == [True]


@pytest.mark.slow
@pytest.mark.parametrize("device", ["local", "loopback"])
def test_the_memory_of_a_run_is_measured(lab, device):
    graph = """g (float[4096,1] a, float[1,4096] b) => (float y)
        { big = Mul(a, b) y = ReduceMax<keepdims = 0>(big) }"""
    lab.model("m", graph)
    lab.settings(f"{QUICK}\ninput-sets = 1")
    (level,) = assess(
        lab, device=[device], target=["llvm -mcpu=x86-64"] * (os.uname()[4] == "x86_64")
    ).levels
    assert 64 <= level.peak_memory / 2**20 < 96


def test_a_failing_level_is_listed_beside_those_that_pass(lab):
    lab.shipped("matmul_of_row_sum")
    found = assess(lab, "2,3")
    assert found.verdict == "ready"
    assert found.prepare is None
    assert found.opt_level == 2
    assert "O3: wrong-values" in str(describe_assessment(found))


def test_a_local_function_needs_only_inlining(lab):
    lab.odd("local_function")
    found = assess(lab)
    assert found.prepare == "inline"
    assert run_script(found.script).returncode == 0


@pytest.mark.slow
def test_the_script_takes_a_users_pipeline_and_every_type(lab):
    graph = """g (bfloat16[2,3] x, float[N] e)
        => (bfloat16[3,2] y, seq(float) s, int64[2] d, float[?] z)
        { y = Transpose(x) s = SequenceConstruct(e, e) d = Shape(x) z = Neg(e) }"""
    lab.model("m", graph)
    lab.settings(QUICK, mine="fusing")
    assert run_script(assess(lab, "mine").script).returncode == 0


@pytest.mark.slow
def test_each_set_of_sizes_is_assessed(project):
    project.settings(QUICK)
    model = project.write("exports/m.onnxtxt", project.model("m", DYNAMIC).read_text())
    answer = project.cli("assess", model, "--sizes=N=0", "--sizes=N=5", "--prepare=bind", "--json")
    found = json.loads(answer.stdout)
    assert [each["dims"] for each in found["sets"]] == [{"N": 0}, {"N": 5}]
    assert [run_script(each["script"]).returncode for each in found["sets"]] == [0, 0]
    shutil.copy(found["manifest"], project.root / "models")
    project.cli("check", "m", "--opt-level=0")
    ids = [case.id for case in project.last_run().cases]
    assert ids == ["m-native-O0-bind-N=0", "m-native-O0-bind-N=5"]


@needs_nvcc
@pytest.mark.slow
def test_on_a_gpu_fast_math_is_one_more_thing_to_go_without(lab):
    lab.shipped("pow_square")
    found = assess(lab, "2", device=["emulated-cuda"])
    assert found.verdict == "ready"
    assert found.opt_level == "2-no-fast-math"
    assert found.untimed
    assert run_script(found.script).returncode == 125
    assert cli_process(lab.root, "emulate", sys.executable, found.script).returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted((DATA / "exports").glob("*.onnx")), ids=lambda p: p.stem)
def test_real_exports(tmp_path, path):
    found = json.loads(cli(tmp_path, "assess", path, "--json").stdout)
    if path.stem == "lstm_legacy":
        assert [(b["operator"], len(b["nodes"])) for b in found["blockers"]] == [("LSTM", 2)]
    else:
        assert found["verdict"] == "ready"
        assert run_script(found["script"]).returncode == 0


@pytest.mark.slow
def test_a_real_voice(project):
    source = """[source]
        huggingface = "rhasspy/piper-voices"
        file = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"\n"""
    project.write("models/voice.toml", source)
    found = json.loads(project.cli("assess", "voice", "--json").stdout)
    assert "RandomNormalLike" in [each["operator"] for each in found["blockers"]]
    assert len(found["blockers"]) >= 3
    assert found["unexamined"] is None


def test_a_wide_interval_is_undecided_and_equal_kernel_counts_decide_nothing():
    wide = Ratio(1.223, 0.949, 1.575)
    undecided = {"outcome": "pass", "kernels": 123, "median_seconds": 1, "standing": "undecided"}
    levels = (
        LevelTrial(opt_level=2, **undecided),
        LevelTrial(opt_level=3, ratio_to_fastest=wide, **undecided),
    )
    about = {"name": "m", "target": "llvm", "device": "local"}
    found = Assessment(verdict="ready", opt_level=2, levels=levels, **about)
    text = str(describe_assessment(found))
    assert "The order of O2 and O3 is undecided" in text
    assert text.endswith("O2 is chosen.")
