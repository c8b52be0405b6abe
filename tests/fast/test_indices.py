"""A library of the level `fast` stays inside its tables, even when it is called directly."""

import subprocess
import sys

import numpy as np
import pytest

from tests.fast.test_kernels import check
from tests.helpers.projects import cli_process
from tests.helpers.tools import needs_nvcc

CALL = """
import sys, numpy as np, tvm
from tvm.runtime.vm import VirtualMachine
device = tvm.device(sys.argv[3], 0)
main = VirtualMachine(tvm.runtime.load_module(sys.argv[1]), device)["main"]
try:
    print(main(*(tvm.runtime.tensor(x, device) for x in np.load(sys.argv[2]).values())).numpy())
except IndexError as error:
    print("IndexError:", error)
"""
FAR = 2**40
TABLE = np.arange(12, dtype="float32").reshape(4, 3)
GATHER = "g (float[n,3] t, int64[k] i) => (float[?,?] y) { y = Gather(t, i) }"
POSITIONS = """g (float[4,3] t, float[k] x) => (float[?,?] y) <int64[1] z = {0}>
    { n = Shape(x) y = Slice(t, z, n) }"""
# Each graph, with inputs that it takes, and a last input that points outside the first.
GRAPHS = {
    "a fixed table": (GATHER.replace("n,3", "4,3"), [TABLE, [3, -4]], [0, 4]),
    "a symbolic table": (GATHER, [TABLE, [3, -4]], [FAR]),
    "before the start": (GATHER, [TABLE, [0]], [-5]),
    "one index": (GATHER.replace("[k]", "").replace("?,?", "?"), [TABLE, -1], 4),
    "a computed index": (
        "g (float[4,3] t, int64[k] i) => (float[?,?] y) { s = Mul(i, i) y = Gather(t, s) }",
        [TABLE, [1, -1]],
        [2],
    ),
    "GatherElements": (
        "g (float[4,3] t, int64[1,2] i) => (float[1,2] y) { y = GatherElements<axis=1>(t, i) }",
        [TABLE, [[2, -3]]],
        [[0, 3]],
    ),
    "GatherND": (
        "g (float[n,3] t, int64[k,2] i) => (float[?] y) { y = GatherND(t, i) }",
        [TABLE, [[3, 2], [-4, -3]]],
        [[0, 3]],
    ),
    "ScatterElements": (
        """g (float[4,3] t, float[1,2] u, int64[1,2] i) => (float[4,3] y)
            { y = ScatterElements(t, i, u) }""",
        [TABLE, TABLE[:1, :2], [[3, -4]]],
        [[0, FAR]],
    ),
    "ScatterND": (
        "g (float[4,3] t, float[1,3] u, int64[1,1] i) => (float[4,3] y) { y = ScatterND(t, i, u) }",
        [TABLE, TABLE[:1], [[-1]]],
        [[4]],
    ),
    "RoiAlign": (
        """g (float[2,1,2,3] t, float[1,4] r, int64[1] i) => (float[1,1,1,1] y)
            { y = RoiAlign<coordinate_transformation_mode="output_half_pixel">(t, r, i) }""",
        [TABLE.reshape(2, 1, 2, 3), np.float32([[0, 0, 1, 1]]), [1]],
        [2],
    ),
    "a slice of positions": (POSITIONS, [TABLE, np.ones(4, "float32")], np.ones(5, "float32")),
}


def built(lab, name, **options):
    """The library, which has passed on the valid inputs, and a file with the invalid ones."""
    text, valid, outside = GRAPHS[name]
    names = [part.split()[-1] for part in text[3 : text.index(")")].split(", ")]
    np.savez(lab.root / "models/m.inputs.npz", **dict(zip(names, valid, strict=True)))
    np.savez(lab.root / "outside.npz", *valid[:-1], outside)
    check(lab, text, **options)
    return lab.observed(levels="fast", **options).build.library, lab.root / "outside.npz"


def call(*arguments, python=sys.executable):
    command = [python, "-c", CALL, *arguments, "cpu"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.mark.integration
@pytest.mark.parametrize("name", GRAPHS)
def test_a_cpu_raises_an_error(lab, name):
    assert call(*built(lab, name)).startswith("IndexError: an index is outside its table of shape")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a symbolic table", "a slice of positions"])
def test_under_the_previous_tvm(lab, old_python, name):
    library, inputs = built(lab, name, tvm_python=str(old_python))
    assert call(library, inputs, python=old_python).startswith("IndexError")


@needs_nvcc
@pytest.mark.parametrize(
    ("name", "last_row"),
    [("a symbolic table", "[[ 9. 10. 11.]]"), ("a slice of positions", "11.]]")],
)
def test_a_gpu_reads_the_nearest_row(lab, name, last_row):
    library, inputs = built(lab, name, device=["emulated-cuda"])
    done = cli_process(lab.root, "emulate", sys.executable, "-c", CALL, library, inputs, "cuda")
    assert done.stdout.strip().endswith(last_row), done.stderr
