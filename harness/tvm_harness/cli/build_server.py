"""Link a small RPC server for aarch64 Linux against the runtime in TVM's aarch64 wheel."""

import argparse
from pathlib import Path

from tvm_harness.cli.context import config_of, session_of
from tvm_harness.cli.result import CommandResult
from tvm_harness.core.device import DeviceSpec
from tvm_harness.matrix.options import add_options
from tvm_harness.store.output_folders import OutputFolder


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path)
    parser.add_argument("--cross-compiler", help="default aarch64-linux-gnu-g++")
    add_options(parser.add_argument, ["tvm_python"])


def run(arguments: argparse.Namespace) -> CommandResult:
    with session_of(config_of(arguments)) as session:
        built = session.native.arm_server(
            DeviceSpec("NAME", cross_compiler=arguments.cross_compiler)
        )
        folder = OutputFolder(arguments.folder)
        copies = [folder.write(path.name, path) for path in built.parent.glob("*tvm*")]
        folder.commit()
        for copy in copies:
            copy.chmod(0o755)
    server = arguments.folder / built.name
    text = f"Copy {arguments.folder} to the board, and run there:\n"
    text += "  ./tvm-rpc-server --host=ADDRESS [--tracker=HOST:PORT --key=KEY]\n"
    text += "It listens on loopback unless given --host, and runs any code that is sent to it."
    return CommandResult(text, {"server": server})
