"""Cross compilers and nvcc."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers.tools import needs_arm_tools, needs_nvcc
from tvm_harness.core.errors import UsageError


def library_of(lab, **options):
    return lab.observed(compile_only=True, **options).build.library


def with_an_empty_driver(lab):
    """A Python in which TVM's CUDA runtime loads, as it does on a machine with a GPU."""
    runtime = next(Path(sys.prefix).glob("lib/*/site-packages/tvm/lib/libtvm_runtime_cuda.so"))
    symbols = re.findall(
        r"U (cu[A-Z]\w+)", subprocess.check_output(["nm", "-D", runtime], text=True)
    )
    symbols = {*symbols, "cuInit", "cuDeviceGetCount"}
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
    assert content.count(b"\x7fELF") == 2
    assert b"__global__" not in content
    assert b"sm_87" in content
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
    assert result.status == "error"
    assert "does not know sm_999" in result.failure.message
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
    assert "-shared" in link
    assert "-lgcc" not in link
    assert ("-static-libstdc++" in link) == bool(options)
