"""One defect has one signature, whatever the model."""

import re

import pytest

from tests.helpers.expectations import result, status
from tvm_harness.core.result import Status
from tvm_harness.failures import messages, signatures
from tvm_harness.store.expectations import Expectations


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
