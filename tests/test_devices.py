import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from farm import HOST
from support import CASES, DATA, FAINT, ROOT, needs_arm_tools, needs_nvcc
from tvm_harness.bundle import packing
from tvm_harness.cli.diagnosis import examine_device
from tvm_harness.core.errors import UsageError
from tvm_harness.devices.fingerprint import fingerprint_of
from tvm_harness.wire.jobs import Hardware

# Outputs of every form, a failure in each stage, and kernels that call the extra library.
SAMPLE = """bare_conv odd_names shape_output scalar_output nms_fewer_boxes dyn_resize dropout_mask
    lstm_step"""
NON_ZERO = "g (float[6] x) => (int64[1,?] y) { r = Relu(x) y = NonZero(r) }"


def outcomes(results):
    return {(result.model, result.opt_level): result.outcome for result in results}


def findings(results):
    """All that must not depend on the way in which a build is run."""
    return {
        (r.model, r.opt_level): (r.outcome, r.failure and r.failure.signature, r.notes, r.warnings)
        for r in results
    }


def through_a_bundle(lab, models="*", levels="2"):
    session, cases = lab.open(models, levels, compile_only=True)
    folder = lab.root / "to the board"
    packing.pack(session, cases, lab.finish(session, cases), folder)
    blocked = "import runpy, sys; sys.modules.update(tvm_harness=None, onnx=None); "
    script = blocked + "sys.path.insert(0, '.'); runpy.run_path('run.py', run_name='__main__')"
    subprocess.run([sys.executable, "-c", script], cwd=folder, check=True)
    return folder, [r for r, _ in packing.collect(session, packing.read_bundle(folder)[0], folder)]


def everywhere(lab, way, models, levels):
    if way == "bundle":
        return through_a_bundle(lab, models, levels)[1]
    if way == "cpp":
        return lab.run_all(models, levels, suite="cpp")
    return lab.run_all(models, levels, device=[way])


WAYS = ["loopback", pytest.param("qemu-aarch64", marks=needs_arm_tools), "bundle", "cpp"]


@pytest.mark.parametrize("way", WAYS)
def test_the_same_outcomes_everywhere(lab, way):
    lab.shipped(*SAMPLE.split())
    lab.model("near_miss", FAINT)
    assert findings(everywhere(lab, way, "*", "2")) == findings(lab.run_all(levels="2"))


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
def test_the_small_zoo_has_the_same_outcomes_everywhere(lab, way):
    models = f"{CASES},{ROOT}/models/*_small.toml"
    assert findings(everywhere(lab, way, models, "0,3")) == findings(lab.run_all(models, "0,3"))


def test_cpp_names_the_function_that_only_python_has(lab):
    lab.model("sparse", NON_ZERO)
    result = lab.run(suite="cpp")
    assert (result.outcome, result.judged_as) == ("run-error", None)
    assert result.failure.message == "the C++ runtime lacks relax.run.nonzero\nfrom Python: pass"


@needs_arm_tools
def test_a_board_with_no_python_lacks_it_too(lab):
    lab.model("sparse", NON_ZERO)
    result = lab.run(suite="remote", device=["qemu-aarch64"])
    assert result.failure.message.splitlines() == [
        "the device's runtime lacks relax.run.nonzero",
        "on this machine's CPU: pass",
    ]


@needs_arm_tools
def test_a_fingerprint_says_what_a_device_is(lab):
    lab.model("relu")
    found = {}
    for name in ("local", "loopback", "qemu-aarch64"):
        session, (case,) = lab.open(device=[name])
        found[name] = examine_device(session, case.device, case.target).fingerprint
    assert found["local"] == found["loopback"]
    assert not found["local"].emulated
    assert (found["qemu-aarch64"].machine, found["qemu-aarch64"].emulated) == ("aarch64", True)


def test_the_fingerprint_of_an_arm_board():
    core = "processor\t: {}\nBogoMIPS\t: 38.40\nCPU implementer\t: 0x41\nCPU part\t: 0xd07\n\n"
    board = Hardware("aarch64\n" + "".join(map(core.format, range(4))), 4, "Tegra X1", "sm_53")
    assert str(fingerprint_of(board, False)) == "aarch64, 0x41/0xd07, 4 of 4 threads, Tegra X1"


def test_tvms_variables_and_the_options_need_no_settings(lab, farm, monkeypatch):
    lab.model("relu")
    assert lab.run(rpc_server=farm.server().address).id == "relu-remote-llvm-O0"
    tracker = farm.tracker()
    farm.server(tracker, "pi")
    for name, value in {"HOST": HOST, "PORT": str(tracker.port), "KEY": "pi"}.items():
        monkeypatch.setenv(f"TVM_TRACKER_{name}", value)
    result = lab.run()
    assert (result.device, result.outcome) == ("pi", "pass")
    assert lab.run(device=["local"]).device == "local"
    with pytest.raises(UsageError, match="did you mean 'jetson'"):
        lab.run(device=["jetsen"])


def test_xdist_workers_queue_and_spread_over_the_boards(project, farm):
    tracker = farm.tracker()
    ports = {farm.server(tracker).port, farm.server(tracker).port}
    project.model("relu")
    project.write(
        "suites/test_own.py",
        """
import time, psutil, pytest

def links_of(process):
    try:
        return process.net_connections()
    except psutil.Error:
        return []

@pytest.mark.parametrize("turn", range(4))
def test_holds_a_board(turn, leased_device):
    workers = psutil.Process().children(recursive=True)
    (link,) = (link for worker in workers for link in links_of(worker))
    open(f"port-{link.raddr.port}", "w").close()
    time.sleep(0.5)
""",
    )
    run = project.pytest("suites/", "-n3", f"--rpc-tracker={tracker.address}", "--rpc-key=board")
    run.assert_outcomes(passed=8)
    assert {int(path.name[5:]) for path in project.root.glob("port-*")} == ports


def test_the_fixtures_as_the_docs_show_them(project):
    project.model("relu")
    project.shipped("lstm_step")
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/api.md").read_text(), re.DOTALL)
    project.write("suites/test_own.py", "\n\n".join(blocks))
    project.write("suites/test_a.py", "def test_fails_on_a_lease(leased_device):\n    assert 0")
    options = ["--device=loopback", "--opt-level=0", "--update-expectations"]
    run = project.pytest("suites/test_a.py", "suites/test_own.py", *options)
    run.assert_outcomes(failed=1, passed=4, xfailed=2)


def test_the_devices_command(project, farm):
    tracker = farm.tracker()
    farm.server(tracker, "pi")
    tables = (f'devices.{name} = {{ tracker = "{tracker.address}" }}' for name in ("pi", "gone"))
    project.settings("\n".join(tables))
    answer = project.cli("devices", "--json")
    local, pi, gone = json.loads(answer.stdout)["devices"]
    assert (answer.returncode, local["works"], pi["works"], gone["works"]) == (3, True, True, False)
    assert pi["queue"] == {"boards": 1, "free": 1, "pending": 0}
    assert "it has pi" in gone["problem"]


def test_a_bundle_comes_back_as_a_run(project):
    project.shipped("isinf_one_sign")
    project.model("relu")
    project.settings(crashing="crashing_kernel")
    assert project.cli("bundle", "out", "--opt-level=0,crashing").returncode == 0
    assert "run.py" in project.cli("bundle", "--collect", "out").stderr
    subprocess.run([sys.executable, "out/run.py"], check=True)
    project.cli("bundle", "--collect", "out")
    found = outcomes(project.last_run().cases)
    assert (found["relu", 0], found["relu", "crashing"]) == ("pass", "crash")
    assert found["isinf_one_sign", 0] == "wrong-values"


@pytest.mark.parametrize("version", [1, 2])
def test_a_bundle_of_each_format_still_opens(lab, version):
    folder = DATA / f"format-{version}/bundle"
    results = packing.collect(lab.open(CASES)[0], packing.read_bundle(folder)[0], folder)
    assert [result.outcome for result, _ in results] == ["wrong-values", "pass"]


def library_of(lab, **options):
    return lab.observed(compile_only=True, **options).build.library


def with_an_empty_driver(lab):
    """A Python in which TVM's CUDA runtime loads, as it does on a machine with a GPU."""
    runtime = next(Path(sys.prefix).glob("lib/*/site-packages/tvm/lib/libtvm_runtime_cuda.so"))
    symbols = re.findall(
        r"U (cu[A-Z]\w+)", subprocess.check_output(["nm", "-D", runtime], text=True)
    )
    lab.write("driver.c", "".join(f"int {name}(void) {{ return 100; }}\n" for name in symbols))
    subprocess.run(["gcc", "-shared", "-fPIC", "driver.c", "-o", "libcuda.so.1"], check=True)
    script = (
        f'#!/bin/sh\nLD_LIBRARY_PATH="{lab.root}:$LD_LIBRARY_PATH" exec "{sys.executable}" "$@"\n'
    )
    lab.write("python", script).chmod(0o755)
    return str(lab.root / "python")


@needs_nvcc
@pytest.mark.parametrize("has_driver", [False, True])
def test_a_cuda_library_holds_a_cubin_that_tvms_runtime_reads(lab, has_driver):
    lab.shipped("bare_conv")
    python = with_an_empty_driver(lab)
    library = library_of(
        lab, target=["cuda -arch=sm_87"], tvm_python=python if has_driver else None
    )
    content = library.read_bytes()
    assert (content.count(b"\x7fELF"), b"__global__" in content, b"sm_87" in content) == (
        2,
        False,
        True,
    )
    script = f"""
import tvm, tvm_ffi
tvm_ffi.registry.remove_global_func("tvm_callback_cuda_compile")
if tvm.get_global_func("device_api.cuda", allow_missing=True):
    cuda = tvm.runtime.load_module({str(library)!r}).imports[0].imports[0]
    print(cuda.kind, cuda.get_function("conv2d_kernel") is not None)
"""
    said = subprocess.check_output([python, "-c", script], text=True)
    if not said:
        pytest.skip("TVM's CUDA runtime needs another release of the toolkit")
    assert said == "cuda True\n"


@needs_nvcc
def test_architectures_that_nvcc_lacks(lab):
    lab.model("relu")
    result = lab.run(target=["cuda -arch=sm_999"], compile_only=True)
    assert (result.status, "does not know sm_999" in result.failure.message) == ("error", True)
    old = lab.run(target=["cuda -arch=sm_20"], compile_only=True)
    assert "no longer supports sm_20" in old.failure.message
    assert (
        "since there is no GPU to query" in lab.run(target=["cuda"], compile_only=True).warnings[0]
    )


@pytest.mark.parametrize("preset", ["raspberry-pi", "android", "android-opencl", "jetson-orin"])
def test_presets_compile_as_far_as_the_tools_allow(lab, preset):
    lab.shipped("bare_conv")
    assert lab.run(device=[preset], compile_only=True).outcome == "compiled"


@pytest.mark.parametrize(
    ("options", "lack"),
    [({"device": ["android-vulkan"]}, "vulkan"), ({"target": ["cuda -libs=cudnn"]}, "no cudnn")],
)
def test_what_tvm_lacks_is_named_before_any_case(lab, options, lack):
    lab.model("relu")
    with pytest.raises(UsageError, match=lack):
        lab.run(compile_only=True, **options)


def test_loopback_serves_a_tvm_that_has_no_tracker_of_its_own(lab, old_python):
    lab.model("relu")
    assert lab.run(device=["loopback"], tvm_python=old_python).outcome == "pass"


def test_a_cpu_that_lacks_an_instruction_is_not_tvms_fault_in_a_bundle_either(lab):
    lab.model("relu")
    lab.settings(alien="illegal_instruction")
    here, (bundled,) = lab.run(levels="alien"), through_a_bundle(lab, levels="alien")[1]
    assert (bundled.outcome, bundled.failure) == ("device-error", here.failure)


def test_a_bundle_names_the_input_set_that_is_wrong(lab):
    lab.with_input_sets([1, np.inf], [0, -np.inf])
    (bundled,) = through_a_bundle(lab)[1]
    assert bundled.failure == lab.run(levels="2").failure
    assert "with the inputs of test_data_set_1" in bundled.failure.message


def test_cpp_runs_every_input_set(lab, monkeypatch):
    """The C++ program is made to go wrong on the second set alone."""
    lab.with_input_sets([1, 2], [3, np.inf])
    session, cases = lab.open()
    real = session.native.model_runner(cases[0].device, session.target_of(cases[0]).triple, "llvm")
    spoil = 'head -c 8 /dev/zero > "$3/2/in0"'
    faulty = lab.write("faulty", f'#!/bin/sh\n{spoil}\nexec "{real}" "$@"\n')
    faulty.chmod(0o755)
    monkeypatch.setattr(session.native, "model_runner", lambda *_: faulty)
    (result,) = lab.results_of(session, cases, "cpp")
    assert result.failure.message.endswith("with the inputs of test_data_set_1\nfrom Python: pass")


@needs_arm_tools
@pytest.mark.parametrize("options", ["", "-lm"])
def test_an_ndks_clang_is_not_given_gccs_libraries(lab, monkeypatch, options):
    script = f'#!/bin/sh\necho "$@" >> {lab.root}/calls\nexec aarch64-linux-gnu-g++ "$@"\n'
    (clang := lab.write("aarch64-linux-android24-clang++", script)).chmod(0o755)
    monkeypatch.setenv("TVM_NDK_CC", str(clang))
    lab.model("relu")
    lab.settings("" if options else 'devices.android.cross-compiler = "$TVM_NDK_CC"')
    assert lab.run(device=["android"], compile_only=True).warnings == ()
    link = (lab.root / "calls").read_text().splitlines()[-1].split()
    assert ("-shared" in link, "-lgcc" in link) == (True, False)
    assert ("-static-libstdc++" in link) == bool(options)


@pytest.mark.parametrize(("version", "code"), [("0.25.0", 3), ("0.28.dev0", 0)])
def test_a_release_that_is_not_supported_is_named(project, version, code):
    pretend = f"import tvm; tvm.__version__ = {version!r}; import runpy, sys; sys.argv.pop(0); "
    pretend += "runpy.run_path(sys.argv[0], run_name='__main__')"
    script = f'#!/bin/sh\nexec {sys.executable} -c "{pretend}" "$@"\n'
    project.write("python", script).chmod(0o755)
    project.model("relu")
    answer = project.cli("check", "relu", "--opt-level=0", "--tvm-python=./python")
    said = " ".join((answer.stdout + answer.stderr).split())
    assert answer.returncode == code
    assert f"supports TVM 0.26 to 0.27, and this is {version}" in said
    assert "apache-tvm-ffi" not in said
