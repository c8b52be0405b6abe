"""Runs a library in the C++ program that is linked to TVM's runtime alone."""

import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import tvm

from tvm_harness.in_tvm.installation import loaded_libraries
from tvm_harness.wire import jobs, tensors
from tvm_harness.wire.backends import BACKENDS
from tvm_harness.wire.serving import announce
from tvm_harness.wire.tensors import Value
from tvm_harness.wire.worker_errors import Cause, JobError, Position


def execute(job: jobs.ExecuteNatively) -> list[tuple[int, ...]]:
    root = job.outputs[0].parent
    folders = [root / str(number) for number in range(len(job.inputs))]
    given = [_write_inputs(*pair) for pair in zip(job.inputs, folders, strict=True)]
    device = int(tvm.device(BACKENDS[job.kind].device, 0).dlpack_device_type())
    announce(Position("run"))
    command = [str(job.executable), str(job.library), str(device), str(root), *job.needs]
    variables = variables_for_a_program()
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False, env=variables)
    if done.returncode < 0:
        os.kill(os.getpid(), signal.Signals(-done.returncode))  # so that it is reported as a crash
    if done.returncode:
        raise JobError(Cause.TVM if done.returncode == 1 else Cause.HARNESS, done.stdout.strip())
    overwritten = []
    for folder, inputs, output in zip(folders, given, job.outputs, strict=True):
        tensors.write(output, _read_outputs(folder))
        after = ((folder / f"after{place}").read_bytes() for place in range(len(inputs)))
        overwritten.append(
            tuple(place for place, data in enumerate(after) if data != inputs[place])
        )
    return overwritten


def variables_for_a_program() -> dict[str, str]:
    """This worker may be using pip's CUDA runtime, which a separate program would not find."""
    folders_of_cuda = [str(path.parent) for path in loaded_libraries("libcudart")]
    paths = os.pathsep.join(filter(None, [os.environ.get("LD_LIBRARY_PATH"), *folders_of_cuda]))
    return os.environ | {"LD_LIBRARY_PATH": paths}


def _write_inputs(inputs: Path, folder: Path) -> list[bytes]:
    folder.mkdir()
    lines = []
    contents = []
    for index, value in enumerate(tensors.read(inputs)):
        if not isinstance(value, np.ndarray) or value.dtype.kind == "O":
            raise JobError(Cause.UNSUPPORTED, "the C++ program takes numeric tensors only")
        contents.append(value.tobytes())
        (folder / f"in{index}").write_bytes(contents[-1])
        lines.append(" ".join([value.dtype.name, *map(str, value.shape)]) + "\n")
    (folder / "in.txt").write_text("".join(lines))
    return contents


def _read_outputs(folder: Path) -> list[Value]:
    values: list[Value] = []
    for index, line in enumerate((folder / "out.txt").read_text().splitlines()):
        dtype, *shape = line.split()
        flat = np.frombuffer((folder / f"out{index}").read_bytes(), tensors.dtype_named(dtype))
        values.append(flat.reshape(tuple(map(int, shape))))
    return values
