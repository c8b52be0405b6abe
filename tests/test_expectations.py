import itertools
import json
import re
import shutil

import numpy as np
import pytest
from msgspec.structs import replace

import invented
from support import DATA, ROOT
from tvm_harness.core.errors import UsageError
from tvm_harness.core.result import CaseResult, Failure, Outcome, Status, WrongOutput
from tvm_harness.failures import messages, signatures
from tvm_harness.failures.expectations import status_of
from tvm_harness.report.diff import compare_runs
from tvm_harness.store.expectations import Expectations


def result(outcome="wrong-values", signature="s", error=0.01, model="m", level=0, **more):
    outcome = Outcome(outcome)
    failure = None if outcome == "pass" else Failure(outcome, "compare", "", signature, error=error)
    place = {"id": model, "suite": "accuracy", "model": model, "model_key": model}
    fields = {"target": "llvm", "target_kind": "llvm", "tvm_version": "0.27.0", **place, **more}
    return CaseResult(opt_level=level, outcome=outcome, status=Status.OK, failure=failure, **fields)


def status(folder, seen):
    return status_of(seen, Expectations(folder).of_case(seen))[0]


def test_each_kind_of_news(tmp_path):
    Expectations(tmp_path).update([result()])
    assert status(tmp_path, result(error=0.05)) is Status.KNOWN
    assert status(tmp_path, result("pass")) is Status.UNEXPECTED_PASS
    for other in (result(error=0.2), result(signature="t"), result("crash")):
        assert status(tmp_path, other) is Status.DIFFERENT
    elsewhere = (
        {"level": 1},
        {"target": "cuda", "target_kind": "cuda"},
        {"sizes": "N=2"},
        {"tvm_version": "0.28.dev0"},
    )
    for change in elsewhere:
        assert status(tmp_path, result(**change)) is Status.NEW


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
    assert ('["a"]' in a, '["z\\"#\\\\"]' in z) == (True, True)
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
        ("format = 3\nnovelty = 1\n", "newer"),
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


def test_a_file_from_outside_inherits_nothing_from_a_namesake(lab):
    lab.shipped("isinf_one_sign")
    Expectations(lab.results).update(lab.run_all())
    shutil.copytree(lab.root / "models", lab.root / "elsewhere")
    assert lab.run("models/isinf_one_sign.onnxtxt").status is Status.KNOWN
    assert lab.run("elsewhere/isinf_one_sign.onnxtxt").status is Status.NEW


@pytest.mark.parametrize(
    "template",
    [
        "Node /layer.{0}/Add cannot handle ShapeExpr inputs.",
        "object at 0x7f{0}a in /tmp/build{0}/lib.so has shape [{0}, 3{1}]",
        "the old shape is R.shape([{0}{1}]), with product T.int64({0}), in lv{0} of 'name{0}'",
    ],
)
def test_a_signature_holds_no_address_path_name_or_size(template):
    texts = [messages.condense(template.format(*parts))[0] for parts in ((1, ""), (275, ", 4"))]
    assert len({signatures.signature("import", None, "Add", text) for text in texts}) == 1


@pytest.mark.parametrize(
    ("template", "one", "other"),
    [
        ("Invalid SLayout:can't find S in source layout{}", "ABC", "ABCDE"),
        ("cannot transpose {} to the requested order", "NCHW", "NCHW8c"),
        ("dimensions {} and 2 are not broadcastable", "3", "batch * 4"),
        ("Cannot broadcast from {} to 4", "5", "n"),
        ("Buffer {} is used before its definition", "T_gather", "compute"),
        ("it is at index 0 of R.add, and {} has no type", "v1", "lv12_1"),
        ("in {}, " + "a very long message " * 12, "v4", "v1024"),
    ],
)
def test_one_defect_has_one_signature_and_its_older_ones_still_match(
    tmp_path, template, one, other
):
    ours, theirs = (
        signatures.signature("passes", "P", None, template.format(p)) for p in (one, other)
    )
    assert ours == theirs == signatures.generalised(ours)
    stored = "passes | P | " + re.sub(r"\b\d+\b", "N", template.format(one))[:160].strip()
    Expectations(tmp_path).update([result("compile-error", stored)])
    assert status(tmp_path, result("compile-error", theirs)) is Status.KNOWN
    assert status(tmp_path, result("compile-error", "passes | P | another")) is Status.DIFFERENT


def test_a_build_that_compiles_again_is_news_without_running(tmp_path):
    Expectations(tmp_path).update([result("compile-error"), result(level=1)])
    assert status(tmp_path, result("compiled", level=1)) is Status.SKIPPED
    assert status(tmp_path, result("compiled")) is Status.UNEXPECTED_PASS
    Expectations(tmp_path).update([result("compiled"), result("compiled", level=1)])
    assert status(tmp_path, result("compiled")) is Status.SKIPPED
    assert status(tmp_path, result(level=1)) is Status.KNOWN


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


def test_what_is_known_of_a_kind_holds_for_its_targets(tmp_path):
    Expectations(tmp_path).update([result()])
    assert status(tmp_path, result(target="llvm-skylake")) is Status.KNOWN


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("results/expectations/*.toml")), ids=lambda p: p.stem
)
def test_the_shipped_files_are_written_back_byte_for_byte(tmp_path, path):
    copy = shutil.copytree(path.parent, tmp_path / "expectations") / path.name
    Expectations(tmp_path).update([result(suite=path.stem)])
    assert copy.read_bytes() != path.read_bytes()
    Expectations(tmp_path).update([result("pass", suite=path.stem)])
    assert copy.read_bytes() == path.read_bytes()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_comments_are_kept_wherever_they_stand_and_however_the_file_was_saved(tmp_path, encoding):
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
        "format = 1",
        "",
        *(f"# {w}" for w in words),
        "[[expect]]",
    ]


def test_entries_written_as_inline_tables(tmp_path):
    entry = 'models = ["m"], target = "llvm", levels = [0], tvm = "0.27", outcome = "crash"'
    (path := tmp_path / "expectations/accuracy.toml").parent.mkdir()
    path.write_text(f'format = 1\nexpect = [{{ {entry}, signature = "s" }}]  # mine\n')
    Expectations(tmp_path).update([result(model="new")])
    assert (status(tmp_path, result("crash")), "# mine" in path.read_text()) == (Status.KNOWN, True)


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


FIRST, SECOND = (f"relax.TupleGetItem(y, {index})" for index in (0, 1))
# For each model: a fault that becomes known, a worse one, and what is then said.
HIDING = {
    "nan": ("R.multiply(y, c([1.5] + [1] * 7))", "R.multiply(y, c(np.nan))", "now has NaN"),
    "shape": ("R.expand_dims(y, 0)", "R.sum(y)", "now has the shape [], not [1,8]"),
    "rows": ("R.multiply(y, c([1.001] + [1] * 7))", "R.multiply(y, c(np.nan))", "now has NaN"),
    "rows_grow": ("R.multiply(y, c(1.001))", "R.multiply(y, c(2))", "the error of output y grew"),
    "other": (
        f"relax.Tuple([R.expand_dims({FIRST}, 0), {SECOND}])",
        f"relax.Tuple([R.expand_dims({FIRST}, 0), R.multiply({SECOND}, c(np.nan))])",
        "output z is wrong too",
    ),
    "small": (
        f"relax.Tuple([R.negative({FIRST}), R.multiply({SECOND}, c(1.001))])",
        f"relax.Tuple([R.negative({FIRST}), R.multiply({SECOND}, c(0))])",
        "the error of output z grew",
    ),
}


def test_a_known_failure_hides_no_worse_one(lab):
    for name, faults in HIDING.items():
        second = (", float[8] z", f"z = Tanh({name})") if "Tuple" in faults[0] else ("", "")
        graph = (
            f"g (float[8] {name}) => (float[8] y{second[0]}) {{ y = Sigmoid({name}) {second[1]} }}"
        )
        unordered = 'comparators = [{ kind = "unordered", outputs = ["y"] }]'
        lab.model(name, graph, unordered if name.startswith("rows") else None)
    lab.settings(planted="by_expression")

    def run(which):
        lab.write("faults.json", json.dumps({name: f[which] for name, f in HIDING.items()}))
        return lab.run_all(levels="planted", jobs=2)

    Expectations(lab.results).update(first := run(0))
    assert {each.status for each in run(0)} == {Status.KNOWN}
    for each in (worse := run(1)):
        assert (each.status, HIDING[each.model][2] in each.news) == (Status.DIFFERENT, True), (
            each.news
        )
    assert len(compare_runs(invented.run(*first), invented.run(*worse)).changed) == len(HIDING)


def test_a_known_failure_on_one_input_set_hides_none_on_another(lab):
    lab.with_input_sets([1, -np.inf], [0, 1])
    Expectations(lab.results).update(lab.run_all())
    lab.with_input_sets([1, -np.inf], [0, -np.inf])
    assert lab.run().news == "different failure: output y @ test_data_set_1 is wrong too"
