"""Runs `tvm-harness hunt`."""

import json

from tests.helpers.projects import cli

HUNT = ("hunt", "--seed=1", "--opt-level=0,3")


def hunt(folder, *arguments):
    done = cli(folder, *arguments, "--json")
    assert done.stdout.startswith("{"), done.stderr
    found = json.loads(done.stdout)
    has_news = any(not defect["known"] for defect in found["defects"])
    assert done.returncode == (has_news and "--update-expectations" not in arguments)
    return found
