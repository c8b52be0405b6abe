"""The command `bench`, on real builds."""

import csv
import io
import json

import numpy as np
import onnx
import pytest

from tests.helpers.models import PRODUCT, parse
from tests.helpers.projects import cli

QUICK = "--budget=0.5"
HOSTILE = "=<img src=x onerror=alert(1)>|`a`"


def network():
    """Two convolutions with a residual, which TVM and onnxruntime fuse and lay out differently."""
    model = parse("""g (float[1,16,24,24] x) => (float[1,16] y) {
        [first] a = Conv<pads = [1,1,1,1]>(x, w1, b1)
        [first_relu] b = Relu(a)
        [second] c = Conv(b, w2)
        [residual] d = Add(c, b)
        [pool] e = GlobalAveragePool(d)
        [flatten] y = Flatten(e) }""")
    random = np.random.default_rng(0)
    for name, shape in {"w1": (16, 16, 3, 3), "b1": (16,), "w2": (16, 16, 1, 1)}.items():
        values = random.standard_normal(shape).astype("float32") / 8
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    return model


def bench(project, *words, code=0):
    done = project.cli("bench", *words, QUICK, "--json")
    assert done.returncode == code, done.stdout + done.stderr
    return json.loads(done.stdout)


def layer_with(build, node):
    (layer,) = (layer for layer in build["layers"] if node in layer["nodes"])
    return layer


def test_it_needs_no_project_and_times_fast_for_this_cpu(tmp_path):
    onnx.save(network(), tmp_path / "net.onnx")
    done = cli(tmp_path, "bench", "net.onnx", QUICK)
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[-1].startswith("net-native-fast: It")
    assert "Conv 'first' with Relu" in done.stdout
    assert "GFLOP/s" in done.stdout
    assert "baseline" not in done.stdout.lower()


def test_the_layers_are_in_the_models_terms_at_every_level(project):
    project.model("net", network())
    found = bench(project, "net", "--opt-level=0,3,fast")
    assert [build["opt_level"] for build in found["builds"]] == [0, 3, "fast"]
    for build in found["builds"]:
        first, second = layer_with(build, "first"), layer_with(build, "second")
        assert first["nodes"] == ["first", "first_relu"]
        assert first["operators"] == ["Conv", "Relu"]
        assert first["shapes"] == "[1,16,24,24] [16,16,3,3] → [1,16,24,24]"
        assert first["operations"] == 2 * 16 * 24 * 24 * 16 * 9
        assert first["seconds"] > second["seconds"] > 0
        assert min(first["onnxruntime_seconds"], second["onnxruntime_seconds"]) > 0
        gaps = [layer["seconds"] - layer["onnxruntime_seconds"] for layer in build["layers"]]
        assert gaps == sorted(gaps, reverse=True)
        assert "call overhead" in [layer["kind"] for layer in build["layers"]]
        assert "other kernels" not in [layer["kind"] for layer in build["layers"]]
    assert "Use net-native-fast" in found["builds"][0]["conclusion"]


def test_a_function_of_the_runtime_counts_for_its_node(project):
    project.shipped("nonzero_then_add")
    (build,) = bench(project, "nonzero_then_add")["builds"]
    assert "NonZero" in max(build["layers"], key=lambda layer: layer["seconds"])["operators"]


@pytest.mark.slow
def test_every_combination_is_timed_with_its_own_threads_and_sizes(project):
    project.model("m", "g (float[N,64] a, float[64,64] b) => (float[N,64] y) { y = MatMul(a, b) }")
    found = bench(project, "m", "--threads=1,2", "--sizes=N=2", "--sizes=N=512")
    builds = {(build["threads"], build["sizes"]): build for build in found["builds"]}
    assert builds.keys() == {(1, "N=2"), (2, "N=2"), (1, "N=512"), (2, "N=512")}
    assert builds[1, "N=512"]["layers"] != builds[1, "N=2"]["layers"]
    assert layer_with(builds[2, "N=512"], "y")["shapes"] == "[512,64] [64,64] → [512,64]"
    assert len({build["onnxruntime_seconds"] for build in builds.values()}) == 4


@pytest.mark.slow
def test_percentiles_need_enough_runs(project):
    project.model("product", PRODUCT)
    project.settings(slow="slow_kernel")
    (quick,) = bench(project, "product", "--opt-level=2")["builds"]
    low, high = quick["median_interval"]
    assert low <= quick["median_seconds"] <= high
    assert quick["p90_seconds"] <= quick["p99_seconds"]
    (slow,) = bench(project, "product", "--opt-level=slow")["builds"]
    assert slow["median_seconds"] >= 0.3
    assert slow["p99_seconds"] is None
    assert "try --opt-level=fast" in slow["conclusion"]


def test_a_wrong_build_is_not_timed_even_if_it_is_known(project):
    project.model("product", PRODUCT)
    project.settings(wrong="wrong_value")
    project.cli("check", "product", "--opt-level=wrong", "--target=llvm", "--update-expectations")
    found = bench(project, "product", "--opt-level=2,wrong", "--target=llvm", code=1)
    assert [build["id"] for build in found["builds"]] == ["product-llvm-O2"]
    assert "wrong-values" in found["not_timed"]["product-llvm-wrong"]


def test_a_benchmark_is_not_the_run_that_the_gate_judges(project):
    project.model("product", PRODUCT)
    project.settings(wrong="wrong_value")
    project.cli("check", "product", "--opt-level=wrong")
    bench(project, "product", "--opt-level=2")
    assert project.cli("gate").returncode == 1


@pytest.mark.parametrize("words", [[], ["nothing.onnx"], ["product", "--budget=0"]])
def test_bad_usage(project, words):
    project.model("product", PRODUCT)
    assert project.cli("bench", *words).returncode == 2


@pytest.mark.parametrize("is_elsewhere", [False, True])
def test_over_rpc_it_says_what_it_could_not_measure(project, monkeypatch, is_elsewhere):
    if is_elsewhere:
        monkeypatch.setattr("tvm_harness.devices.pool.DevicePool.is_this_machine", lambda *_: False)
    project.model("net", network())
    found = bench(project, "net", "--device=loopback", "--threads=1,2")
    assert [build["threads"] for build in found["builds"]] == [1, 2]
    build, lacking = found["builds"][0], " ".join(found["not_measured"])
    assert layer_with(build, "first")["seconds"] > 0
    assert build["run_memory"] > 0
    assert build["peaks"]["operations"] > 0
    assert "round trips" in lacking
    assert (build["onnxruntime_seconds"] is None) == is_elsewhere
    assert ("onnxruntime was not timed" in lacking) == is_elsewhere


def with_a_hostile_name(project):
    model = network()
    model.graph.node[0].name = HOSTILE
    project.model("net", model)
    bench(project, "net", "--opt-level=2,fast")


def test_the_text_formats(project):
    with_a_hostile_name(project)
    terminal, markdown, table, data = (
        project.cli("report", f"--format={form}").stdout
        for form in ("terminal", "markdown", "csv", "json")
    )
    assert HOSTILE in terminal
    assert "| `` Conv '=<img src=x onerror=alert(1)>∣`a`' with Relu ``" in markdown
    rows = [row for row in csv.DictReader(io.StringIO(table)) if row["id"] == "net-native-O2"]
    build = json.loads(data)["benchmark"]["builds"][0]
    assert float(rows[0]["latency_seconds"]) == build["median_seconds"]
    assert [float(row["layer_seconds"]) for row in rows[1:]] == [
        layer["seconds"] for layer in build["layers"]
    ]
    assert f"'{HOSTILE} first_relu" in [row["layer_nodes"] for row in rows]


def test_the_page_has_the_distribution_and_the_layers(project, open_report):
    with_a_hostile_name(project)
    page = open_report(str(project.results / "runs" / project.last_run().id))
    page.wait_for_selector("#bench[data-ready]")
    assert page.locator("#distributions .scatterlayer .trace").count() == 3
    assert page.locator("#layers-0 .barlayer .trace").count() == 2
    assert page.locator("#bench img").count() == 0
    assert HOSTILE in page.locator("#bench").text_content()


def test_bench_and_assess_describe_a_build_and_its_peer_alike(project):
    project.model("m", PRODUCT)
    project.settings("latency.budget = 0.2\nopt-levels = [2]")
    (build,) = bench(project, "m")["builds"]
    (level,) = json.loads(project.cli("assess", "m", "--json").stdout)["levels"]
    for each in (build, level):
        peer = {"name": "onnxruntime", "device": "CPU", "precision": "float32"}
        assert each["peers"] == [peer | {"seconds": each["onnxruntime_seconds"]}]
        assert each["median_seconds"] > 0
        assert each["standing"] == "quickest"
