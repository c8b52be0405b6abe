"""Running a build from C++."""

import numpy as np

from tests.helpers.models import NON_ZERO


def test_cpp_names_the_function_that_only_python_has(lab):
    lab.model("sparse", NON_ZERO)
    result = lab.run(suite="cpp")
    assert result.outcome == "run-error"
    assert result.judged_as is None
    assert result.failure.message == "the C++ runtime lacks relax.run.nonzero\nfrom Python: pass"


def test_cpp_runs_every_input_set(lab, monkeypatch):
    """The C++ program is made to go wrong on the second set alone."""
    lab.with_input_sets([1, 2], [3, np.inf])
    session, cases = lab.open()
    real = session.native.model_runner(cases[0].device, session.target_of(cases[0]).triple, "llvm")
    spoil = 'head -c 8 /dev/zero > "$3/2/in0"'
    faulty = lab.write("faulty", f'#!/bin/sh\n{spoil}\nexec "{real}" "$@"\n')
    faulty.chmod(0o755)
    monkeypatch.setattr(session.native, "model_runner", lambda *_: faulty)
    (result,) = lab.results_of(session, cases, "cpp")
    assert result.failure.message.endswith("with the inputs of test_data_set_1\nfrom Python: pass")
