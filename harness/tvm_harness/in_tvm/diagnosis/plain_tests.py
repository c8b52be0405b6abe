"""Runs a test file that uses only TVM's own interface."""

import os
from typing import Any

from tvm_harness.wire import jobs


def run_test(job: jobs.RunTest) -> None:
    os.environ.update(job.variables)
    names: dict[str, Any] = {}
    exec(compile(job.source, "test_upstream.py", "exec"), names)
    (test,) = (value for name, value in names.items() if name.startswith("test_"))
    test()
