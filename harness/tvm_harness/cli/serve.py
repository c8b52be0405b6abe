"""Run TVM's RPC server under a supervisor. It runs any code that is sent to it."""

import argparse
import os

from tvm_harness.cli.result import CommandResult
from tvm_harness.matrix.options import add_options, read_options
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
    script = PACKAGE / "in_tvm" / "rpc_server.py"
    if arguments.script:
        return CommandResult(script.read_text().rstrip(), {"script": script.read_text()})
    given = {name: getattr(arguments, name) for name in ("host", "port", "tracker", "key")}
    python = TvmEnvironment.at(read_options(arguments).tvm_python).python
    return os.execv(
        python, [python, str(script), *(f"--{k}={v}" for k, v in given.items() if v is not None)]
    )
