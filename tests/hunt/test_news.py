"""A night's hunt reports each fault once, and only where the project's models are built."""

import json
import shutil

import pytest

from tests.helpers.hunts import hunt
from tests.helpers.models import DATA, ROOT
from tests.helpers.projects import Folder, cli
from tvm_harness.failures.origin import ReducedFailure, is_same_defect
from tvm_harness.hunt.pass_edits import edit_by
from tvm_harness.store.known_defects import KnownDefects

ONE, TWO = "g (float[3,3] x) => (float[A,B] y)", "g (float[3,3] x, float[3,3] w) => (float[A,B] y)"
CROSSED = "g (float[2,3] x, float[{}] w) => (float[A,B] y)"
# For each planted pass: what it does, and graphs of different ONNX operators that reach it.
GRAPHS = {
    "InsertAfterAdd": ("inserts", f"{TWO} {{ y = Add(x, w) }}", f"{TWO} {{ y = Gemm(x, w, w) }}"),
    "InsertBeforeSum": ("inserts", f"{ONE} {{ y = ReduceSum(x) }}", f"{ONE} {{ y = ReduceL1(x) }}"),
    "RemoveExp": ("removes", f"{ONE} {{ y = Exp(x) }}", f"{ONE} {{ y = Elu(x) }}"),
    "HoistProduct": (
        "reorders",
        f"{TWO} {{ a = Cos(x) y = Mul(a, w) }}",
        f"{TWO} {{ a = Sigmoid(x) y = Mul(a, w) }}",
    ),
    "RemovePermutation": (
        "mistypes",
        CROSSED.format("2,4") + " { t = Transpose(x) y = MatMul(t, w) }",
        CROSSED.format("3,2") + " { t = Transpose(x) y = Div(t, w) }",
    ),
}


def with_broad_faults(folder):
    for path in (ROOT / "benchmarks/hunt").glob("*_faults.py"):
        shutil.copy(path, folder.root)
    folder.settings(broad=["broad_faults:passes", "LegalizeOps"])


@pytest.mark.parametrize("name", GRAPHS)
def test_one_edit_is_one_defect_and_another_edit_of_that_pass_is_not(lab, name):
    edit, *graphs = GRAPHS[name]
    with_broad_faults(lab)
    for model, graph in zip("ab", graphs, strict=True):
        lab.model(model, graph)
    session, cases = lab.open(levels="broad")
    reduced = []
    for case, result in zip(cases, lab.results_of(session, cases), strict=True):
        found = edit_by(session, case, name, result.failure)
        assert found.edit == edit
        origin = ReducedFailure.of(result.failure, (), "broad").origin
        reduced.append(
            ReducedFailure(origin, (case.id,), "broad", name, False, found.operators, edit)
        )
    assert is_same_defect(*reduced)
    if edit != "mistypes":
        other = ReducedFailure(origin, ("Other",), "broad", name, False, ("tanh",), edit)
        assert not is_same_defect(reduced[0], other)


@pytest.mark.slow
def test_at_most_three_reports_for_two_faults(tmp_path):
    with_broad_faults(Folder(tmp_path))
    found = hunt(tmp_path, "hunt", "--seed=2", "--graphs=200", "--opt-level=broad")
    blamed = [
        d["guilty_pass"] for d in found["defects"] if d["guilty_pass"] in (*GRAPHS, "SwapOperands")
    ]
    assert len(set(blamed)) >= 4
    assert 2 * len(blamed) <= 3 * len(set(blamed))


def test_known_defects_of_format_3_keep_their_edits():
    (defect,) = KnownDefects(DATA / "format-3/hunt").read()
    assert (defect.reduced.edit, defect.reduced.rewritten) == ("inserts", ("add", "ones_like"))


def test_a_bare_project_knows_the_shipped_defects(tmp_path):
    cli(tmp_path, "init", "--bare", ".")
    known = KnownDefects(tmp_path / "results")
    assert known.read() == KnownDefects(ROOT / "results").read() != ()
    assert all(known.model_of(defect).is_file() for defect in known.read())
    assert not (tmp_path / "results/expectations").exists()


def test_it_hunts_on_the_models_own_targets_and_levels(project):
    project.settings(mine=["planted:refusing_products", "LegalizeOps"])
    project.model("a", manifest='opt-levels = ["mine"]')
    project.model("b", manifest='opt-levels = [1]\ntargets = ["native"]')
    done = project.cli("hunt", "--graphs=2", "--seed=1", "--json")
    options = {each["place"]: each["options"] for each in json.loads(done.stdout)["hunts"]}
    assert options == {"llvm": ["--opt-level=mine"], "native": ["--opt-level=1", "--target=native"]}
