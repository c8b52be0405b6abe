"""The kernels that measure a GPU's peaks."""

import pytest

from tests.helpers.models import RELU
from tvm_harness.timing.peaks import gpu_peaks


@pytest.mark.needs("nvcc")
def test_they_compile_and_run_on_the_emulated_gpu(lab):
    lab.model("m", RELU)
    session, (case,) = lab.open(device=["emulated-cuda"])
    with session.log_for(case) as log:
        peaks = gpu_peaks(session, case, log, elements=256)
    assert peaks.operations > peaks.bytes > 0
