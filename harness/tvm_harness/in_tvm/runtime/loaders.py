"""Runs an export as its users will: through its Python loader, or its C++ example."""

import runpy
import subprocess

from tvm_harness.in_tvm.runtime.native import variables_for_a_program
from tvm_harness.wire import jobs, tensors
from tvm_harness.wire.serving import announce
from tvm_harness.wire.worker_errors import Cause, JobError, Position


def run_loader(job: jobs.RunLoader) -> None:
    announce(Position("run"))
    pairs = list(zip(job.inputs, job.outputs, strict=True))
    if job.example is None:
        model = runpy.run_path(str(job.folder / "loader.py"))["load"](job.folder)
        names = [each["name"] for each in model.description["inputs"]]
        for inputs, outputs in pairs:
            results = model.run(dict(zip(names, tensors.read(inputs), strict=True)))
            tensors.write(outputs, [results[each["name"]] for each in model.description["outputs"]])
        return
    command = [*job.example, str(job.folder), *(str(file) for pair in pairs for file in pair)]
    variables = variables_for_a_program()
    done = subprocess.run(command, capture_output=True, text=True, check=False, env=variables)
    if done.returncode:
        raise JobError(Cause.HARNESS, done.stderr.strip() or f"exit code {done.returncode}")
