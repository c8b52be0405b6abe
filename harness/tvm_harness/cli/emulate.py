"""Run a program, such as a reproducer, with the emulated GPU in place of CUDA's driver."""

import argparse
import os
import subprocess

from tvm_harness.cli.context import config_of, session_of
from tvm_harness.cli.result import CommandResult
from tvm_harness.core.errors import UsageError
from tvm_harness.workers.compiler.cuda_toolkit import GET_NVCC, find_nvcc, variables_for


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("program", nargs=argparse.REMAINDER, metavar="PROGRAM [ARGUMENT...]")


def run(arguments: argparse.Namespace) -> CommandResult:
    if not (command := arguments.program[arguments.program[:1] == ["--"] :]):
        raise UsageError("name a program, as in: tvm-harness emulate python repro.py")
    if (nvcc := find_nvcc()) is None:
        raise UsageError(f"the emulated GPU needs nvcc; {GET_NVCC}")
    arguments.words = arguments.words[: -len(command)]
    with session_of(config_of(arguments)) as session:
        variables = session.native.emulator_variables() | variables_for(nvcc, keeps_ptx=True)
        try:
            code = subprocess.run(command, env=os.environ | variables, check=False).returncode
        except (FileNotFoundError, PermissionError) as error:
            raise UsageError(f"{command[0]}: {error.strerror}") from None
    # Report a signal as a shell would.
    code = 128 - code if code < 0 else code
    return CommandResult("", {"exit_code": code}, code)
