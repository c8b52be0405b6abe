"""Real timings. The slowdowns are severalfold, so that no test depends on a quiet machine."""

import itertools
import json
import os
import shutil
import subprocess

import pytest

from tests.helpers.models import DATA, PRODUCT, RELU, parse
from tvm_harness.report.latency import cells
from tvm_harness.runner.planning import Plan
from tvm_harness.runner.recording import Recording, header_of
from tvm_harness.store.baselines import Baselines
from tvm_harness.timing.timers import Timer

WIDE = "latency.threshold = 0.5"


def measure(lab, levels="own", **options):
    return lab.run(levels=levels, suite="latency", **options)


def record(lab, terms=128, settings=WIDE, levels="own", **options):
    lab.model("product", PRODUCT)
    lab.settings(settings, own="padded_matmul")
    lab.write("terms", str(terms))
    session, cases = lab.open(levels=levels, update_baseline=True, **options)
    (result,) = lab.results_of(session, cases, "latency")
    recording = Recording(lab.results, [], session.config.options)
    recording.begin(header_of(session, Plan([])))
    recording.add(result, None)
    return Baselines(lab.results).path(result.device, result.id, result.model_key)


def edit(path, **fields):
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def test_a_measurement_and_no_baseline(lab):
    lab.model("product", PRODUCT)
    result = measure(lab, "2")
    found = result.measurement
    assert result.status == "ok"
    assert found.verdict == "no-baseline"
    assert len(found.samples) >= 3
    assert min(found.seconds, found.onnxruntime_seconds, result.build.peak_memory) > 0
    assert not (lab.results / "baselines").exists()


def test_unchanged_slower_and_faster(lab):
    path = record(lab, 400)
    before = path.read_bytes()
    assert measure(lab).measurement.verdict == "unchanged"
    lab.write("terms", "1600")
    slower = measure(lab)
    assert slower.status == "regressed"
    assert slower.measurement.method == "paired"
    assert slower.measurement.kernels[0].name == "matmul"
    assert slower.measurement.layers[0].operator == "MatMul"
    assert any(line.startswith("layer MatMul") for line in slower.explanation)
    lab.write("terms", "80")
    assert measure(lab).measurement.verdict == "improved"
    assert path.read_bytes() == before


@pytest.mark.parametrize("damage", ["gone", "cut", "unloadable"])
def test_without_the_old_build_the_stored_samples_decide(lab, damage):
    path = record(lab)
    (library,) = (lab.results / "builds").glob("*.so")
    library.unlink() if damage == "gone" else library.write_bytes(b"")
    if damage == "unloadable":
        empty = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
        library.rename(library.with_stem(empty))
        edit(path, library=empty)
    lab.write("terms", "2000")
    result = measure(lab)
    assert result.status == "regressed"
    assert result.measurement.method == "stored"
    assert ("cannot run" if damage == "unloadable" else "not in the store") in result.warnings[0]


def test_drift_is_reported_and_is_no_regression(lab):
    path = record(lab)
    edit(path, samples=[sample / 10 for sample in json.loads(path.read_text())["samples"]])
    result = measure(lab)
    assert result.status == "ok"
    assert result.measurement.verdict == "unchanged"
    assert result.warnings[0].startswith("drift")


def test_what_cannot_be_compared_is_reported_as_that(lab):
    path = record(lab)
    edit(path, host="another runner", versions={"tvm": "0.1"})
    assert measure(lab).measurement.baseline_versions == {"tvm": "0.1"}
    fingerprint = json.loads(path.read_text())["fingerprint"]
    edit(path, fingerprint=fingerprint | {"emulated": True})
    assert measure(lab).measurement.verdict == "fingerprint-changed"
    edit(path, fingerprint=fingerprint | {"cpu": "another"})
    elsewhere = measure(lab)
    assert elsewhere.measurement.method == "paired"
    assert elsewhere.measurement.drift is None
    assert "the baseline is from x86_64, another" in elsewhere.notes[0]
    shutil.rmtree(lab.results / "builds")
    lab.write("terms", "129")
    assert measure(lab).measurement.verdict == "fingerprint-changed"
    lab.model("product", PRODUCT.replace("Relu", "Neg"))
    assert measure(lab).measurement.verdict == "model-changed"


def test_a_replaced_model_is_timed_beside_the_baselines_build(lab):
    record(lab, terms=1024)
    lab.write("terms", "128")
    lab.model("product", PRODUCT.replace("Relu", "Neg"))
    result = measure(lab)
    found = result.measurement
    assert (found.verdict, found.method) == ("model-changed", "paired")
    assert found.ratio.high < 0.7
    assert found.output_changes["y"].cosine < 0
    assert "against the old model" in result.summary
    assert cells(found)["baseline"]

    accepted = measure(lab, update_baseline=True)
    assert any("against the old model" in note for note in accepted.notes)
    assert accepted.measurement.ratio is None, "the histories of two models must not be linked"


def test_a_model_with_other_inputs_is_compared_with_the_stored_samples(lab):
    record(lab, levels="2")
    lab.model("product", PRODUCT.replace("32", "16"))
    result = measure(lab, "2")
    assert (result.measurement.verdict, result.measurement.method) == ("model-changed", "stored")
    assert "may be of other inputs" in result.summary
    assert "--baseline-python" not in " ".join(result.warnings)


def test_size_and_kernel_count_are_gated(lab):
    edit(record(lab), kernels=1, library_bytes=1000)
    result = measure(lab)
    assert result.status == "regressed"
    assert "the library grew" in result.explanation[0]
    assert "the kernel count grew from 1 to 2" in result.explanation[1]


def test_an_identical_library_is_unchanged_however_noisy_the_machine(lab, monkeypatch):
    record(lab, settings="latency = { threshold = 0, budget = 0.01 }")
    shutil.rmtree(lab.results / "builds")
    monkeypatch.setattr(Timer, "sample", lambda *_: [1.0, 9.0, 3.0])
    result = measure(lab)
    assert result.measurement.verdict == "unchanged"
    assert result.measurement.is_identical
    assert result.warnings[0].startswith("drift")


def test_an_inconclusive_result_says_what_would_settle_it(lab, monkeypatch):
    record(lab, settings="latency.budget = 1e-6")
    lab.write("terms", "129")
    times = {"new": itertools.cycle([1.3, 1 / 1.3]), "old": itertools.repeat(1.0)}
    monkeypatch.setattr(Timer, "sample", lambda timer, *_: [next(times[timer._name])])
    result = measure(lab)
    assert result.measurement.verdict == "inconclusive"
    assert "would settle it (latency.budget = " in result.explanation[0]


def test_a_busy_machine_is_reported(lab):
    lab.model("product", PRODUCT)
    spin = ["sh", "-c", "while :; do :; done"]
    others = [subprocess.Popen(spin) for _ in range(os.cpu_count())]
    try:
        result = measure(lab, "2")
    finally:
        for process in others:
            process.kill()
            process.wait()
    assert "the machine was busy" in result.warnings[-1]


def record_without_the_pass(lab, name):
    lab.model("m", "g (float[32,32] x) => (float[32,32] y) { y = Relu(x) }")
    lenient = "latency = { threshold = 1e6, size-threshold = 9, kernel-threshold = 9 }"
    lab.settings(lenient, own=[f"slow_passes:{name}"])
    lab.write("fixed", "")
    lab.night(levels="own", suites=["latency"], update_baseline=True)
    (lab.root / "fixed").unlink()
    return lab.results / "baselines/local/m-llvm-own.json"


@pytest.mark.parametrize("lacks", ["nothing", "the figure", "the build"])
def test_more_memory_fails_the_gate(lab, lacks):
    path = record_without_the_pass(lab, "copy_relu")
    if lacks == "the figure":
        stored = json.loads(path.read_text())
        del stored["run_memory"]
        path.write_text(json.dumps(stored))
    elif lacks == "the build":
        shutil.rmtree(lab.results / "builds")
    result = measure(lab)
    assert result.status == "regressed"
    assert result.explanation[0].startswith("the memory of a run grew from")
    assert result.measurement.run_memory >= 32 * 2**20


def test_a_costly_compilation_is_only_a_warning(lab):
    record_without_the_pass(lab, "costly_compile")
    result = measure(lab)
    assert result.status == "ok"
    assert any("the compile time grew" in text for text in result.warnings)
    assert any("the compiler's memory grew" in text for text in result.warnings)


def test_thresholds_by_model_and_device(lab):
    record(lab, settings=f"{WIDE}\ndevices.local.threshold = 20")
    lab.write("terms", "512")
    assert measure(lab, device=["local"]).measurement.threshold == 20
    lab.write("models/product.toml", "latency = { threshold = 1, devices.local = 30 }")
    result = measure(lab)
    assert result.measurement.threshold == 30
    assert result.measurement.verdict == "unchanged"


def test_the_old_build_runs_under_the_old_tvm(lab, old_python):
    record(
        lab,
        levels="2",
        settings="latency = { threshold = 1, size-threshold = 1 }",
        tvm_python=old_python,
    )
    result = measure(lab, "2", baseline_python=old_python)
    assert result.measurement.method == "paired"
    assert result.status == "ok"
    assert old_python in result.notes[0]


def test_wrong_outputs_get_no_baseline(lab):
    lab.shipped("isinf_one_sign")
    result = measure(lab, "0", update_baseline=True)
    assert result.outcome == "wrong-values"
    assert result.measurement is None
    assert result.judged_as == "accuracy"
    assert not (lab.results / "builds").exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [("{", "damaged"), ("<<<<<<< ours\n{}", "merge-conflict"), ('{"format": 2}', "newer")],
)
def test_a_baseline_that_cannot_be_read_is_not_overwritten(lab, text, cause):
    lab.model("product", PRODUCT)
    path = lab.write("results/baselines/local/product-llvm-O0.json", text)
    result = measure(lab, "0", update_baseline=True)
    assert result.outcome == "bad-input"
    assert path.read_text() == text
    assert path.name in result.failure.message
    assert cause in result.failure.message


def test_a_baseline_of_format_1_still_opens(tmp_path):
    shutil.copytree(DATA / "format-1/baselines", tmp_path / "baselines")
    baseline = Baselines(tmp_path).read("local", "product-llvm-O2", "product")
    assert baseline.kernels == 1
    assert baseline.fingerprint.machine == "x86_64"


@pytest.mark.slow
def test_a_slowdown_over_rpc_fails_pytest_and_the_gate_and_shows_in_the_report(project, farm):
    tracker = farm.tracker()
    farm.server(tracker)
    project.suite("latency")
    project.model("product", PRODUCT)
    project.settings(WIDE, own="padded_matmul")
    project.write("terms", "128")
    run = ["suites/", "--opt-level=own", f"--rpc-tracker={tracker.address}", "--rpc-key=board"]

    project.pytest(*run).assert_outcomes(passed=2, warnings=1)
    assert "there is no baseline" in project.cli("gate").stdout
    recorded = project.pytest(*run, "--update-baseline", "-n2", "--benchmark-json=b.json")
    recorded.stdout.fnmatch_lines(["*benchmark 'board': 1 tests*", "product-board-llvm-own *"])
    (benchmark,) = json.loads((project.root / "b.json").read_text())["benchmarks"]
    stored = json.loads(
        (project.results / "baselines/board/product-board-llvm-own.json").read_text()
    )
    assert benchmark["stats"]["data"] == stored["samples"]
    assert project.cli("gate").returncode == 0

    project.write("terms", "1024")
    slower = project.pytest(*run)
    slower.assert_outcomes(passed=1, failed=1)
    slower.stdout.fnmatch_lines(["product-board-llvm-own: regressed", "  kernel matmul: * → *"])
    gate = project.cli("gate", "--json")
    assert gate.returncode == 1
    assert len(json.loads(gate.stdout)["reasons"]["regressions"]) == 1
    for form in ("markdown", "html"):
        assert "1 broke" in project.cli("report", f"--format={form}").stdout


def test_a_file_with_the_same_name_outside_the_zoo_keeps_its_own_baseline(project):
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
    # The first release stored it under the bare name.
    bare = project.results / "baselines/local/model-llvm-O0.json"
    (own,) = set(bare.parent.iterdir()) - {bare}
    own.replace(bare)
    assert verdict(outside) == "unchanged"
