"""Show the passes of each level."""

import argparse
import json

from tvm_harness.cli.context import config_of
from tvm_harness.cli.result import CommandResult
from tvm_harness.core.case import PassSetting
from tvm_harness.matrix.levels import BUILT_IN, find_level
from tvm_harness.wire.backends import OWN_PASSES
from tvm_harness.wire.build_spec import PassCall


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("levels", nargs="*", metavar="LEVEL", help="default: all of them")


def run(arguments: argparse.Namespace) -> CommandResult:
    own = config_of(arguments).project.settings.pipelines
    levels = [find_level(name, own) for name in arguments.levels or {**BUILT_IN, **own}]
    blocks = []
    for level in levels:
        steps = [_describe(step) for step in level.passes] or ["no pass: what tvm.compile does"]
        blocks.append("\n  ".join([level.name, *steps]))
    passes = {level.name: list(map(PassSetting.of, level.passes)) for level in levels}
    return CommandResult("\n".join(blocks), {"pipelines": passes})


def _describe(step: PassCall) -> str:
    given = [*map(json.dumps, step.args), *(f"{k}={json.dumps(v)}" for k, v in step.kwargs.items())]
    text = f"{step.name}({', '.join(given)})" if given else step.name
    if step.only_with:
        text += f", if the module calls {step.only_with}"
    if step.name in OWN_PASSES:
        text += " (the harness's own)"
    if step.only_on:
        text += f", only for {step.only_on}"
    return text
