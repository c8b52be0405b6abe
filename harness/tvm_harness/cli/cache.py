"""Show or clear the cache."""

import argparse

from tabulate import tabulate

from tvm_harness.cli.context import config_of
from tvm_harness.cli.result import CommandResult
from tvm_harness.core.units import format_bytes
from tvm_harness.store.cache import Cache


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=["show", "clear"], default="show")
    parser.add_argument("--downloads", action="store_true", help="clear downloaded models too")


def run(arguments: argparse.Namespace) -> CommandResult:
    project = config_of(arguments).project
    cache = Cache(project.cache_folder)
    if arguments.action == "clear":
        cache.clear(arguments.downloads)
    usage = cache.usage()
    limit = project.settings.cache_size
    rows = [(each.kind, each.entries, format_bytes(each.bytes)) for each in usage]
    table = tabulate(rows, ["kind", "entries", "size"]) if rows else "It is empty."
    text = f"{cache.folder} (limit {limit}, not counting downloads)\n{table}"
    return CommandResult(text, {"folder": cache.folder, "limit": limit, "usage": usage})
