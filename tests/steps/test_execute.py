"""A build is run twice, to detect state and overwritten inputs."""

import pytest

from tests.helpers.everywhere import everywhere
from tests.helpers.models import SIGMOID, without_the_clamp
from tvm_harness.core.result import Status
from tvm_harness.store.expectations import Expectations


@pytest.mark.parametrize("way", ["local", "loopback", "bundle", "cpp"])
def test_a_dropped_clamp_and_a_bad_second_run_show_everywhere(lab, way):
    without_the_clamp(lab)
    (result,) = everywhere(lab, way, "m", "planted")
    assert result.outcome == "wrong-values"
    assert "with the generated inputs (large values)" in result.failure.message
    assert [output.name for output in result.wrong_outputs] == ["y @ large values"]
    lab.model("m", SIGMOID)
    lab.settings(state="keeps_state", overwrite="overwrites_input")
    state, overwrite = everywhere(lab, way, "m", "state,overwrite")
    assert "the first run is right, and the second run is wrong" in state.failure.message
    assert "the build overwrote its input x" in overwrite.failure.message
    assert state.failure.signature != overwrite.failure.signature


def test_a_build_that_is_wrong_when_run_again_gets_no_baseline(lab):
    lab.model("m", SIGMOID)
    lab.settings(state="keeps_state", overwrite="overwrites_input")
    for result in lab.run_all(levels="state,overwrite", suite="latency", update_baseline=True):
        assert result.outcome == "wrong-values"
        assert result.measurement is None
    assert not (lab.results / "baselines").exists()


def test_an_output_that_is_never_written_is_said_to_vary_and_can_be_known(lab):
    lab.odd("concat_empty")
    result = lab.run()
    assert result.outcome == "wrong-values"
    assert "two runs on the same inputs disagree in output m" in result.failure.message
    Expectations(lab.results).update([result])
    assert lab.run(input_seed=5).status is Status.KNOWN
