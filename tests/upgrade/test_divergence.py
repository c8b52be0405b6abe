"""Finding the first pass after which two releases differ."""

from tvm_harness.triage.stages import RelaxCall, Stage
from tvm_harness.upgrade.divergence import divergence_of


def test_a_difference_that_a_later_pass_undoes_does_not_matter():
    def stages(*texts):
        return [Stage(str(n), (RelaxCall(text, {}),)) for n, text in enumerate(texts)]

    assert divergence_of(stages("a", "b", "c", "d"), stages("x", "b", "y", "z")).stage == "2"
    assert divergence_of(stages("a", "b", "c"), stages("x", "b")).stage == "2"
    assert divergence_of(stages("a", "b"), stages("a", "b")).stage is None
    was, now = (
        [Stage("0", (RelaxCall("f()", s),))] for s in ({"axis": "1"}, {"axis": "1", "new": "2"})
    )
    assert divergence_of(was, now).stage is None
