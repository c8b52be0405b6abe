"""Android's loader, newer Pythons and other operating systems."""

import subprocess
import sys

import pytest


def python(script):
    return subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=False
    )


@pytest.mark.integration
def test_androids_loader_is_told_to_preload_tvms_library():
    said = python("""
from types import SimpleNamespace
from tvm_harness.in_tvm.runtime import remote

def refuse(name):
    raise RuntimeError(
        f'Failed to load dynamic shared library {name} dlopen failed: cannot locate symbol '
        f'"TVMFFIErrorSetRaisedFromCStrParts" referenced by "{name}"...'
    )

remote.begin = lambda *_: None
remote.session = SimpleNamespace(load_module=refuse, download=lambda _: bytes(20))
try:
    remote.load_uploaded("/data/local/tmp/a.so", bytes(20))
except Exception as error:
    print(error.cause.name, error.hint)
""")
    assert said.stdout.startswith("DEVICE start the server with LD_PRELOAD=./libtvm_ffi.so")


@pytest.mark.integration
def test_a_server_forks_its_sessions_whatever_pythons_default_is():
    said = python("""
import multiprocessing, os, signal, socket
from tvm_harness.in_tvm.runtime import rpc_server

def report(*_):
    print(multiprocessing.get_start_method(), flush=True)
    os.kill(os.getppid(), signal.SIGKILL)

multiprocessing.set_start_method("forkserver")
rpc_server.server._listen_loop = report
rpc_server.supervise(socket.create_server(("127.0.0.1", 0)), "", None)
""")
    assert said.stdout == "fork\n"


def test_macos_is_refused_in_one_sentence(project, monkeypatch):
    project.model("m")
    monkeypatch.setattr("tvm_harness.wire.system.sys", type("sys", (), {"platform": "darwin"}))
    done = project.cli("check", "m")
    assert done.returncode == 2
    assert done.stderr.count("\n") == 1
    assert "only on Linux, not on macOS" in done.stderr
    assert "only on Linux" in project.pytest("suites/").stderr.str()


def test_windows_is_refused_before_any_import_fails():
    said = python("import sys, platform, pathlib; sys.platform = 'win32'; import tvm_harness")
    assert said.stderr.startswith("tvm-harness runs only on Linux, not on Windows")
