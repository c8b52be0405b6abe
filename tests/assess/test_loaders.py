"""Each unsafe call gives the right result or a clear error, from Python and from C++."""

import json
import shutil
import subprocess

import pytest

from tests.helpers.exports import build_example, export, run_python
from tests.helpers.models import DATA
from tests.helpers.tools import python_on_cpu
from tvm_harness.wire.cpu_features import cpu_flags
from tvm_harness.wire.system import this_system

pytestmark = pytest.mark.needs("cmake")

# With the ids 0 and 3 and the steps 0 and 1, y is x plus [[0, 0], [300, 300]].
LOOKUP = """g (int64[n] ids, int64[n] steps, float[n,2] x)
    => (float[n,2] y, float[n,2] same, float[2] stored)
    <float[4,2] table = {0, 0, 100, 100, 200, 200, 300, 300}, float[4,2] zeros = {0,0,0,0,0,0,0,0},
    int64[1] start = {0}, float[2] pair = {5, 6}> {
    word = Gather(table, ids) squares = Mul(steps, steps) step = Gather(zeros, squares)
    length = Shape(ids) place = Slice(zeros, start, length)
    a = Add(x, word) b = Add(a, step) y = Add(b, place)
    same = Identity(x) stored = Identity(pair) }"""
APPEND = """g (float[12,past,768] cache, float[12,1,768] new) => (float[12,total,768] present)
    { present = Concat<axis = 1>(cache, new) }"""
PYTHON_CALL = """
numbers = np.arange(17, dtype="float32")
inputs = dict(ids=np.array([0, 3]), steps=np.array([0, 1]), x=numbers[:4].reshape(2, 2))
try:
    model = loader.load()
    {}
    print(*(f"{{value:g}}" for value in model.run(inputs)["y"].flat))
except (ValueError, TypeError, IndexError, RuntimeError) as error:
    print(error)
"""
# Each call as `calls.cc` names it, the same in Python, and what both print.
CALLS = {
    "plain": ("pass", "0 1 302 303"),
    "unaligned": ("inputs['x'] = numbers[1:5].reshape(2, 2)", "1 2 303 304"),
    "transposed": ("inputs['x'] = inputs['x'].T", "0 2 301 303"),
    "reversed": ("inputs['x'] = numbers[:8].reshape(2, 4)[::-1, 2:]", "6 7 302 303"),
    "broadcast": ("inputs['x'] = np.broadcast_to(numbers[1], (2, 2))", "1 1 301 301"),
    "wrong name": (
        "inputs['idz'] = inputs.pop('ids')",
        "input 'idz' is unknown; the model takes ids, steps, x",
    ),
    "missing": ("del inputs['x']", "input 'x' is missing; the model takes ids, steps, x"),
    "wrong type": (
        "inputs['x'] = np.zeros((2, 2))",
        "input 'x' is float64, and the model takes float32",
    ),
    "wrong rank": ("inputs['x'] = numbers[:4]", "input 'x' is [4], and the model takes [n=2, 2]"),
    "wrong size": (
        "inputs['x'] = numbers[:6].reshape(2, 3)",
        "input 'x' is [2, 3], and the model takes [n=2, 2]",
    ),
    "sizes that differ": (
        "inputs['x'] = numbers[:6].reshape(3, 2)",
        "input 'x' is [3, 2], and the model takes [n=2, 2]",
    ),
    "index past the end": (
        "inputs['ids'][1] = 4",
        "input 'ids' has the index 4, outside the 4 rows of Gather 'word'",
    ),
    "index before the start": (
        "inputs['ids'][1] = -5",
        "input 'ids' has the index -5, outside the 4 rows of Gather 'word'",
    ),
    "computed index": ("inputs['steps'][1] = 2", "an index is outside its table of shape [4, 2]"),
    "too long": (
        "inputs = {name: np.resize(x, (5, *x.shape[1:])) for name, x in inputs.items()}",
        "n must be at most 4, or Slice 'place' would leave its input; the sizes are n=5",
    ),
}
HARDWARE = {
    "another architecture": (
        {"machine": "riscv64"},
        "the library is for riscv64, and this machine",
    ),
    "another instruction": ({"cpu_flags": ["amx_fp99"]}, "that this CPU lacks: amx_fp99"),
    "no such GPU": (
        {"device": "vulkan", "device_type": 7},
        "the library needs vulkan device 0, and there is none",
    ),
}


@pytest.fixture(scope="module")
def lookup(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lookup")
    (folder / "m.toml").write_text("inputs.steps.range = [0, 1]")
    return export(folder, LOOKUP)[0]


@pytest.fixture(scope="module")
def program(lookup):
    """`calls.cc`, built as the docs say to build a program of one's own."""
    folder = lookup.with_name("program")
    folder.mkdir()
    shutil.copy(DATA / "calls.cc", folder)
    (folder / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.18)\nproject(calls CXX)\n"
        f'add_subdirectory("{lookup}" export EXCLUDE_FROM_ALL)\n'
        "add_executable(calls calls.cc)\ntarget_link_libraries(calls loader)\n"
    )
    return build_example(folder).with_name("calls")


def from_cpp(*command):
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()


def test_every_call_from_python(lookup):
    source = "".join(PYTHON_CALL.format(change) for change, _ in CALLS.values())
    done = run_python(lookup, source)
    assert done.stdout.splitlines() == [printed for _, printed in CALLS.values()], done.stderr


def test_every_call_from_cpp(lookup, program):
    printed = {call: from_cpp(program, lookup, call) for call in CALLS}
    assert printed == {call: text for call, (_, text) in CALLS.items()}


def test_changing_an_output_changes_neither_an_input_nor_the_model(lookup, program):
    assert from_cpp(program, lookup, "changed outputs") == "0 1 2 3 5 6"
    change = "for output in model.run(inputs).values(): output[0] = 9"
    source = PYTHON_CALL.format(change) + "print(model.run(inputs)['stored'])"
    assert run_python(lookup, source).stdout == "0 1 302 303\n[5. 6.]\n"


def test_hardware_that_cannot_run_the_build(lookup, program, tmp_path):
    copy = shutil.copytree(lookup, tmp_path / "copy")
    description = json.loads((lookup / "description.json").read_text())
    for change, text in HARDWARE.values():
        changed = description | {"hardware": description["hardware"] | change}
        (copy / "description.json").write_text(json.dumps(changed))
        assert text in run_python(copy, PYTHON_CALL.format("pass")).stdout
        assert text in from_cpp(program, copy, "plain")


@pytest.mark.needs("qemu-x86_64")
@pytest.mark.skipif("avx2" not in cpu_flags(this_system()), reason="needs a native build with AVX2")
def test_an_older_cpu_is_refused_and_does_not_crash(lookup, program):
    assert "avx2" in from_cpp("qemu-x86_64", "-cpu", "Nehalem", program, lookup, "plain")
    assert "avx2" in run_python(lookup, PYTHON_CALL.format("pass"), python_on_cpu("Nehalem")).stdout


def test_large_arrays_at_any_address_at_level_two(tmp_path):
    """That level's kernels crash on an address that is no multiple of 64."""
    graph = (
        "g (float[4096] x) => (float[4096] y, float[4096] same) { y = Neg(x) same = Identity(x) }"
    )
    folder, _ = export(tmp_path, graph, "--opt-level=2")
    source = """
model, numbers = loader.load(), np.arange(4200, dtype="float32")
for x in (*(numbers[start : start + 4096] for start in range(16)), numbers[:4096].astype(">f4")):
    outputs = model.run({"x": x})
    assert (outputs["y"] == -x).all() and not np.shares_memory(outputs["same"], x)
"""
    assert run_python(folder, source).returncode == 0


def test_memory_does_not_grow_with_the_number_of_sizes(program, tmp_path):
    """The last cache has 7 MiB, and all of them together 700."""
    folder, _ = export(tmp_path, APPEND)
    source = """
import os
resident = lambda: int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE") >> 20
model, cache = loader.load(), np.zeros((12, 0, 768), "float32")
np.empty(31 << 20, "uint8")  # once this is freed, glibc puts every smaller block in its heap
memory = [resident()]
for _ in range(200):
    cache = model.run({"cache": cache, "new": np.ones((12, 1, 768), "float32")})["present"]
    memory.append(resident())
print(cache.shape[1], max(memory) - memory[0])
"""
    for printed in (run_python(folder, source).stdout, from_cpp(program, folder, "append")):
        length, growth = map(int, printed.split())
        assert length == 200
        assert growth < 60
