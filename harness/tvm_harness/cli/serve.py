"""Run TVM's RPC server under a supervisor. It runs any code that is sent to it."""

import argparse
import os
import tempfile

from tvm_harness.cli.result import CommandResult
from tvm_harness.matrix.options import add_options, read_options
from tvm_harness.standalone.inline_source import standalone
from tvm_harness.steps.backends.cuda import cuda_set_up
from tvm_harness.store.project import PACKAGE
from tvm_harness.workers.compiler.environment import TvmEnvironment


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--host", default="127.0.0.1", help="the address to listen on (default loopback)")
    add("--port", default="9090", help="default 9090")
    add("--tracker", metavar="HOST:PORT", help="a tracker to register with")
    add("--key", help="the key to register under")
    add("--script", action="store_true", help="print the server as one file, to copy to a board")
    add_options(add, ["tvm_python"])


def run(arguments: argparse.Namespace) -> CommandResult:
    script = standalone(
        (PACKAGE / "in_tvm/runtime/rpc_server.py").read_text(), set_up=cuda_set_up()
    )
    if arguments.script:
        return CommandResult(script.rstrip(), {"script": script})
    given = {name: getattr(arguments, name) for name in ("host", "port", "tracker", "key")}
    options = [f"--{name}={value}" for name, value in given.items() if value is not None]
    tvm = TvmEnvironment.at(read_options(arguments).tvm_python)
    # The server replaces this process, so the file must be one that needs no removing.
    with tempfile.TemporaryFile(buffering=0) as file:
        file.write(script.encode())
        os.set_inheritable(file.fileno(), True)
        command = [tvm.python, f"/proc/{os.getpid()}/fd/{file.fileno()}", *options]
        return os.execve(tvm.python, command, os.environ | tvm.variables)
