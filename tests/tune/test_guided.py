"""The guided search, with real kernels and real timings."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from tests.helpers.gpu import machine
from tests.helpers.models import DATA, PRODUCT
from tests.helpers.tools import needs_nvcc
from tvm_harness.devices.lease import Lease
from tvm_harness.store import tuning_folders as store
from tvm_harness.triage.workarounds import work_around
from tvm_harness.tune import whole_model
from tvm_harness.tune.tuning import tune
from tvm_harness.tune.tuning_run import Budget, findings_of

pytestmark = pytest.mark.integration
OTHER = """g (float[32,64] a, float[64,32] b) => (float[32,32] y, float[32,64] z)
    { m = MatMul(a, b) y = Relu(m) z = Softmax(a) }"""
DIVIDED = """g (float[64,512] x) => (int32[64,512] q, int32[64,512] d)
    <int32 n = {9000}, int32 two = {2}>
    { s = Sign(x) i = Cast<to=6>(s) d = Add(i, two) q = Div(n, d) }"""


def guided(lab, trials, model="m", search="guided", **options):
    if not any((lab.root / "models").iterdir()):
        lab.model("m", PRODUCT)
    lab.settings("latency.budget = 0.1")
    session, (case,) = lab.open(model, "tuned", jobs=2, **options)
    return Path(case.level.database), tune(
        session, case, Budget(trials), search, lambda _: None, work_around
    )


def record_count(folder):
    return len((folder / store.DATABASE[1]).read_text().splitlines())


@pytest.fixture
def always_winning(monkeypatch):
    """Every candidate whose outputs are right seems twice as fast as the best."""
    compare = Lease.compare_candidates
    monkeypatch.setattr(Lease, "compare_candidates", lambda *job: compare(*job) and [0.5] * 7)


def in_the_whole_model(monkeypatch, ratio):
    measure = whole_model.time_side_by_side

    def scaled(*arguments):
        fingerprint, (_, samples) = measure(*arguments)
        return fingerprint, [[ratio * seconds for seconds in samples], samples]

    monkeypatch.setattr(whole_model, "time_side_by_side", scaled)


@pytest.mark.usefixtures("always_winning")
@pytest.mark.parametrize("device", [pytest.param("local", marks=pytest.mark.slow), "loopback"])
def test_a_winner_is_stored_and_used(lab, monkeypatch, device):
    in_the_whole_model(monkeypatch, 0.9)
    folder, done = guided(lab, 2, device=[device])
    assert done.check.is_accepted
    assert record_count(folder) == 2
    tuned, fast = (lab.run(levels=level, device=[device]) for level in ("tuned", "fast"))
    assert tuned.outcome == "pass"
    assert tuned.build.program != fast.build.program


@pytest.mark.usefixtures("always_winning")
def test_winners_that_slow_the_model_down_are_not_stored(lab, monkeypatch):
    in_the_whole_model(monkeypatch, 1.1)
    _, done = guided(lab, 2)
    assert "were not stored" in done.check.text
    assert lab.run(levels="tuned").build.program == lab.run(levels="fast").build.program


def test_a_candidate_with_wrong_outputs_never_wins(lab, monkeypatch):
    """The candidate is swapped for another model's kernel, which has the same arguments."""
    compare, time_alone, first = Lease.compare_candidates, Lease.time_candidate, lab.root / "a.so"

    def keep_the_first(lease, library, arguments):
        if not first.exists():
            shutil.copy(library, first)
        return time_alone(lease, library, arguments)

    monkeypatch.setattr(Lease, "time_candidate", keep_the_first)
    lab.model("other", PRODUCT.replace("Relu", "Neg"))
    guided(lab, 1, "other")
    lab.model("m", PRODUCT)
    monkeypatch.setattr(
        Lease, "compare_candidates", lambda lease, job: compare(lease, replace(job, library=first))
    )
    folder, done = guided(lab, 2)
    assert "gave wrong outputs" in findings_of(done.tasks)[0]
    assert record_count(folder) == 1


def test_it_resumes_and_shares_trials_between_models(lab):
    guided(lab, 2)
    _, again = guided(lab, 3)
    assert [task.trials for task in again.tasks] == [3]
    lab.model("other", OTHER)
    _, other = guided(lab, 1, "other")
    assert other.notes == ["It reused the trials of m for 1 kernel."]
    assert sorted(task.trials for task in other.tasks) == [1, 3]


@pytest.mark.parametrize("search", ["guided", pytest.param("random", marks=pytest.mark.slow)])
def test_a_kernel_that_divides_by_integers_is_tuned(lab, search):
    lab.model("m", DIVIDED)
    _, done = guided(lab, 6, search=search)
    assert done.search == search
    assert findings_of(done.tasks) == []
    assert [task.valid for task in done.tasks] == [task.trials for task in done.tasks]


@pytest.mark.slow
def test_the_records_of_another_search_are_kept(lab):
    folder, _ = guided(lab, 2, search="random")
    before = (folder / store.DATABASE[1]).read_text()
    _, done = guided(lab, 1)
    assert "are kept, but are not used" in done.notes[0]
    assert (folder / store.DATABASE[1]).read_text().startswith(before)
    assert lab.run(levels="tuned").unscheduled_share == 0


@pytest.mark.slow
def test_symbolic_sizes_are_tuned_at_the_given_ones(lab):
    lab.model("m", PRODUCT.replace("[32,64] a", "[N,64] a").replace("[32,32]", "[N,32]"))
    _, done = guided(lab, 3, dim=["N=50"])
    assert sum(task.valid for task in done.tasks) == 3
    assert lab.run(levels="tuned", dim=["N=50"]).outcome == "pass"


@pytest.mark.slow
def test_it_starts_without_a_pass_that_fails(lab):
    lab.shipped("max_after_conv")
    _, done = guided(lab, 1, "max_after_conv")
    assert "defect in ConvertLayout" in done.notes[0]
    assert lab.run(levels="tuned").outcome == "pass"


@pytest.mark.slow
def test_a_model_with_no_computed_schedule_gets_the_random_search(lab):
    lab.model("m", "g (float[2,3] x) => (float[3,2] y) <int64[2] s = {3, 2}> { y = Reshape(x, s) }")
    assert guided(lab, 1)[1].search == "random"


def test_a_folder_of_format_2_still_opens(tmp_path):
    folder = shutil.copytree(DATA / "format-2/tuning", tmp_path / "tuning")
    assert store.read_info(folder).level == "fast"
    assert store.open_journal(folder)[0].has_won


def test_a_folder_of_format_3_opens():
    assert store.read_info(DATA / "format-3/tuning").dims == {"N": 50}


@pytest.mark.parametrize("is_shared", [False, True], ids=["another folder", "the same folder"])
def test_trials_at_other_sizes_are_not_reused(lab, is_shared):
    lab.model("m", PRODUCT.replace("[32,64] a", "[N,64] a").replace("[32,32]", "[N,32]"))
    options = {"tuning_db": "db"} if is_shared else {}
    _, small = guided(lab, 1, dim=["N=1"], **options)
    folder, large = guided(lab, 1, dim=["N=4096"], **options)
    assert large.tasks[0].best_seconds != small.tasks[0].best_seconds
    assert not any("reused" in note for note in large.notes)
    assert json.loads((folder / store.DATABASE[1]).read_text())[1][1] == [
        pytest.approx(large.tasks[0].best_seconds)
    ]


@pytest.mark.parametrize("search", ["guided", pytest.param("random", marks=pytest.mark.slow)])
def test_trials_with_other_threads_are_set_aside(lab, search):
    guided(lab, 1, search=search, threads=["1"], tuning_db="db")
    first = store.open_journal(lab.root / "db")
    folder, done = guided(lab, 1, search=search, threads=["2"], tuning_db="db")
    assert "were moved to db/earlier-1" in done.notes[-1]
    assert store.open_journal(folder / "earlier-1") == first
    assert len(store.open_journal(folder)) == 1
    assert store.open_journal(folder) != first


def test_it_says_that_it_had_no_time_to_search(lab):
    lab.model("m", PRODUCT)
    lab.settings("latency.budget = 0.1")
    session, (case,) = lab.open("m", "tuned")
    done = tune(session, case, Budget(seconds=1), "guided", lambda _: None, work_around)
    assert "no time to search" in done.notes[0]


def test_a_kernel_that_takes_its_symbolic_sizes_as_arguments_is_tuned(lab):
    graph = """g (float[1,1,h,w] x, float[4,1,3,3] a, float[8,4,3,3] b) => (float[1,8,?,?] y)
        { small = Conv(x, a) y = Conv(small, b) }"""
    lab.model("m", graph, "tuning.min-share = 0.99\n[dims]\nh = 16\nw = 16")
    assert guided(lab, 1)[1].failure is None
    result = lab.run(levels="tuned")
    assert result.outcome == "pass"
    assert result.build.tuned["conv2d1"]


def test_a_damaged_record_is_bad_input_that_names_its_file(lab):
    folder, _ = guided(lab, 1)
    (folder / store.DATABASE[1]).write_text("{}\n")
    for failure in (guided(lab, 2)[1].failure, lab.run(levels="tuned").failure):
        assert failure.outcome == "bad-input"
        assert "database_tuning_record.json: line 1 is damaged" in failure.message


@pytest.mark.slow
def test_it_says_that_it_stops_using_the_records_of_a_users_database(lab):
    folder, _ = guided(lab, 1, search="random")
    for name in ("tuning.json", "trials.jsonl"):
        (folder / name).unlink()
    assert "are kept, but are not used" in guided(lab, 1)[1].notes[0]


@needs_nvcc
@pytest.mark.usefixtures("always_winning")
@pytest.mark.parametrize(
    ("device", "dtype"),
    [pytest.param("local", "float", marks=pytest.mark.slow), ("loopback", "float16")],
)
def test_a_neighbouring_tile_is_stored_and_used_on_a_gpu(lab, monkeypatch, device, dtype):
    monkeypatch.setenv("NVCC_OF_THE_TEST", "keeps PTX")
    in_the_whole_model(monkeypatch, 0.9)
    lab.model("m", PRODUCT.replace("float", dtype))
    options = machine(lab) | {"device": [device]}
    folder, done = guided(lab, 3, **options)
    assert (done.search, findings_of(done.tasks)) == ("guided", [])
    assert done.check.is_accepted, done.check.text
    assert record_count(folder) == 2
    tuned, fast = (lab.run(levels=level, **options) for level in ("tuned", "fast"))
    assert tuned.outcome == "pass", tuned.describe()
    assert tuned.build.program != fast.build.program


@needs_nvcc
@pytest.mark.slow
@pytest.mark.usefixtures("always_winning")
def test_a_product_after_a_symbolic_stride_is_tuned_on_a_gpu(lab, monkeypatch):
    monkeypatch.setenv("NVCC_OF_THE_TEST", "keeps PTX")
    in_the_whole_model(monkeypatch, 0.9)
    graph = """g (float[1,16,n] x, float[32,16,3] w) => (float[1,32,?] y)
        { y = Conv<strides=[2]>(x, w) }"""
    lab.model("m", graph, "[dims]\nn = 129")
    options = machine(lab) | {"device": ["local"]}
    _, done = guided(lab, 3, **options)
    assert (done.search, done.failure) == ("guided", None)
    tuned = lab.run(levels="tuned", **options)
    assert tuned.outcome == "pass", tuned.describe()
    assert any("conv1d" in name and is_tuned for name, is_tuned in tuned.build.tuned.items())
