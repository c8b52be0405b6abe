"""Reading and updating files of expectations."""

import itertools
import shutil

import pytest
from msgspec.structs import replace

from tests.helpers.expectations import result, status
from tests.helpers.models import DATA, ROOT
from tvm_harness.core.errors import UsageError
from tvm_harness.core.result import Status, WrongOutput
from tvm_harness.store.expectations import Expectations


def test_an_update_touches_only_what_ran(tmp_path):
    old = {"tvm_version": "0.26.0"}
    Expectations(tmp_path).update([result(), result(level=1), result(model="n"), result(**old)])
    assert 'tvm = "0.26..0.27"' in (tmp_path / "expectations/accuracy.toml").read_text()
    Expectations(tmp_path).update([result("pass")])
    assert status(tmp_path, result("pass")) is Status.OK
    for kept in (result(level=1), result(model="n"), result(**old)):
        assert status(tmp_path, kept) is Status.KNOWN


def test_a_device_does_not_undo_what_the_others_show(tmp_path):
    Expectations(tmp_path).update([result()])
    assert status(tmp_path, result(device="board")) is Status.KNOWN
    Expectations(tmp_path).update([result("pass", device="board")])
    assert status(tmp_path, result("pass", device="board")) is Status.OK
    assert status(tmp_path, result()) is Status.KNOWN


def test_the_file_is_sorted_and_keeps_notes_and_comments(tmp_path):
    path = tmp_path / "expectations/accuracy.toml"
    Expectations(tmp_path).update([result(model='z"#\\'), result(model="b", signature="#t")])
    text = path.read_text().replace("[[expect]]", "# above\n[[expect]]", 1)
    path.write_text(text.replace('"#t"', '"#t"  # beside\nnote = """see\n# the forum"""'))
    Expectations(tmp_path).update([result("crash", model="b"), result(model="a", signature="u")])
    _, a, b, z = path.read_text().split("\n\n")
    assert '["a"]' in a
    assert '["z\\"#\\\\"]' in z
    assert b.startswith("# above\n# beside\n[[expect]]")
    assert 'outcome = "crash"' in b
    assert 'note = "see\\n# the forum"' in b


def test_what_is_not_tvms_fault_is_never_expected(tmp_path):
    faults = [result(outcome) for outcome in ("device-error", "bad-input", "unavailable")]
    assert Expectations(tmp_path).update(faults) == []


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("format = 1\n[[expect", "not valid TOML"),
        ("format = 1\n<<<<<<< HEAD\n=======\n>>>>>>> other\n", "merge-conflict"),
        ("format = 5\nnovelty = 1\n", "newer"),
    ],
)
def test_a_file_that_cannot_be_read_is_not_overwritten(lab, text, cause):
    path = lab.write("results/expectations/accuracy.toml", text)
    with pytest.raises(UsageError, match=f"accuracy.toml: .*{cause}"):
        Expectations(lab.results).update([result()])
    assert path.read_text() == text


def test_format_1_still_opens(tmp_path):
    shutil.copytree(DATA / "format-1/expectations", tmp_path / "expectations")
    known = result(signature="compare | outputs y", model="resize", level=3, error=1.0)
    assert status(tmp_path, known) is Status.KNOWN
    assert status(tmp_path, replace(known, tvm_version="1.4.0")) is Status.KNOWN


@pytest.mark.parametrize("together", [True, False])
@pytest.mark.parametrize("device", ["local", "board"])
@pytest.mark.parametrize("outcomes", [*itertools.permutations(["pass", "crash", "wrong-values"])])
def test_targets_of_one_kind_settle_in_one_update(tmp_path, outcomes, device, together):
    targets = ("llvm-skylake", "llvm", "llvm-znver3")
    seen = [result(o, target=t, device=device) for o, t in zip(outcomes, targets, strict=True)]
    for run in [seen] if together else [[seen[1]], [seen[0]], [seen[2]]]:
        Expectations(tmp_path).update(run)
    assert not any(status(tmp_path, each).fails for each in seen)
    assert Expectations(tmp_path).update(seen) == []


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("results/expectations/*.toml")), ids=lambda p: p.stem
)
def test_the_shipped_files_are_written_back_byte_for_byte(tmp_path, path):
    copy = shutil.copytree(path.parent, tmp_path / "expectations") / path.name
    Expectations(tmp_path).update([result(suite=path.stem)])
    assert copy.read_bytes() != path.read_bytes()
    Expectations(tmp_path).update([result("pass", suite=path.stem)])
    assert copy.read_bytes() == path.read_bytes()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_comments_are_kept_wherever_they_are_and_however_the_file_was_saved(tmp_path, encoding):
    text = """# top
        format = 1  # format
        # above
        [[expect]]  # header
        models = [  # opening
            "kept",  # item
            # between
        ]
        # inside
        target = 'llvm'
        levels = [0]
        tvm = "0.27"
        outcome = "crash"
        # last
    """
    (path := tmp_path / "expectations/accuracy.toml").parent.mkdir()
    path.write_text(text, encoding, newline="\r\n")
    Expectations(tmp_path).update([result(model="new")])
    lines = path.read_bytes().decode().split("\n")
    words = ["above", "header", "opening", "item", "between", "inside", "last"]
    assert lines[:12] == [
        "# top",
        "# format",
        "format = 4",
        "",
        *(f"# {w}" for w in words),
        "[[expect]]",
    ]


def test_entries_written_as_inline_tables(tmp_path):
    entry = 'models = ["m"], target = "llvm", levels = [0], tvm = "0.27", outcome = "crash"'
    (path := tmp_path / "expectations/accuracy.toml").parent.mkdir()
    path.write_text(f'format = 1\nexpect = [{{ {entry}, signature = "s" }}]  # mine\n')
    Expectations(tmp_path).update([result(model="new")])
    assert status(tmp_path, result("crash")) == Status.KNOWN
    assert "# mine" in path.read_text()


def test_format_2_still_opens(tmp_path):
    shutil.copytree(DATA / "format-2/expectations", tmp_path / "expectations")
    assert status(tmp_path, result("no-reference", model="custom")) is Status.SKIPPED
    seen = result("wrong-shape", "compare | outputs y", model="two", target="llvm-skylake")

    def with_error(error):
        outputs = (
            WrongOutput("y", "[1,8]", finite=True),
            WrongOutput("z", error=error, finite=True),
        )
        return replace(seen, failure=replace(seen.failure, outputs=outputs))

    assert [status(tmp_path, with_error(e)) for e in (0.002, 0.02)] == [
        Status.KNOWN,
        Status.DIFFERENT,
    ]


@pytest.mark.parametrize(
    ("arch", "expected"),
    [("sm_87", "known-failure"), ("sm_90a", "new-failure"), ("sm_120", "new-failure")],
)
def test_an_entry_of_format_4_applies_to_its_architectures(arch, expected):
    seen = result(target="cuda", target_kind="cuda", arch=arch)
    assert status(DATA / "format-4", seen) == expected


def test_accepting_a_result_keeps_the_entry_of_other_architectures(tmp_path):
    shutil.copytree(DATA / "format-4/expectations", tmp_path / "expectations")
    on_a_gpu = {"target": "cuda", "target_kind": "cuda"}
    Expectations(tmp_path).update([newer := result("crash", arch="sm_90", **on_a_gpu)])
    assert status(tmp_path, newer) == "known-failure"
    assert status(tmp_path, result(arch="sm_80", **on_a_gpu)) == "known-failure"
