"""The vectorized activations agree with float64, over the whole range of float32."""

import numpy as np
import pytest
from scipy import special

from tvm_harness.steps.execute import execute
from tvm_harness.workers.worker import LazyWorker

MAGNITUDES = np.concatenate([np.geomspace(1e-45, 3e38, 4000), np.linspace(0, 110, 28_000)])
MAGNITUDES = np.concatenate([MAGNITUDES, np.linspace(0, 1, 8000), np.arange(4000) * np.pi / 2])
INPUTS = np.float32([*MAGNITUDES, *-MAGNITUDES, np.inf, -np.inf, np.nan, *[1] * 5])
FUNCTIONS = {"Exp": np.exp, "Sigmoid": special.expit, "Tanh": np.tanh, "Erf": special.erf}
FUNCTIONS |= {"Log": np.log}
FUNCTIONS |= {"Sin": np.sin, "Cos": np.cos, "Asin": np.arcsin, "Acos": np.arccos, "Atan": np.arctan}
# In units of the last place. docs/levels.md states these.
LARGEST_ERRORS = {"Exp": 2, "Sigmoid": 4, "Tanh": 7, "Erf": 8, "Sin": 1, "Cos": 1}
LARGEST_ERRORS |= {"Asin": 4, "Acos": 4, "Atan": 2, "Log": 1}


@pytest.mark.parametrize("target", [pytest.param("llvm", marks=pytest.mark.integration), "native"])
def test_errors_and_special_values(lab, target):
    outputs = ", ".join(f"float[{len(INPUTS)}] {name}_" for name in FUNCTIONS)
    nodes = " ".join(f"{name}_ = {name}(x)" for name in FUNCTIONS)
    lab.model("m", f"g (float[{len(INPUTS)}] x) => ({outputs}) {{ {nodes} }}")
    np.savez(lab.root / "models/m.inputs.npz", x=INPUTS)
    seen = lab.observed(levels="fast", target=[target])
    assert seen.failure is None, seen.failure.message
    assert "VectorizeActivations" in seen.changed_by
    session, (case,) = lab.open(levels="fast", target=[target])
    with session.log_for(case) as log:
        no_worker = LazyWorker(lambda: session.tvm.worker(log, session.config.limits))
        _, run = execute(session, case, seen.model, seen.build, log, no_worker).runs[0]
    for (name, function), got in zip(FUNCTIONS.items(), run.outputs, strict=True):
        with np.errstate(all="ignore"):
            exact = function(np.float64(INPUTS))
            rounded = np.float32(exact)
        is_finite = np.isfinite(rounded)
        np.testing.assert_array_equal(got[~is_finite], rounded[~is_finite])
        # Like TVM's own Sigmoid, it gives zero instead of a subnormal number.
        is_normal = is_finite & (np.abs(rounded) >= np.finfo(np.float32).tiny)
        assert np.abs(got[is_finite & ~is_normal]).max(initial=0) <= np.finfo(np.float32).tiny
        errors = np.abs(got[is_normal] - exact[is_normal]) / np.spacing(np.abs(rounded[is_normal]))
        assert errors.max() <= LARGEST_ERRORS[name], name
