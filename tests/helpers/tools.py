"""Programs that only some tests need. Such a test is in the integration tier."""

import os
import shutil
import sys

import pytest

from tests.helpers.models import ROOT

OLD_PYTHON = os.environ.get("TVM_HARNESS_OLD_PYTHON", str(ROOT / ".venv/tvm-0.26/bin/python"))
_PROGRAMS = {
    "chromium": ("chromium", "chromium-browser", "google-chrome"),
    "TVM 0.26": (OLD_PYTHON,),
}

needs_nvcc = pytest.mark.needs("nvcc")
needs_arm_tools = pytest.mark.needs("aarch64-linux-gnu-g++", "qemu-aarch64")
# A test that takes one of these fixtures needs the tool.
TOOLS_OF_FIXTURES = {"open_report": "chromium", "old_python": "TVM 0.26"}


def find_tool(name):
    return next(filter(None, map(shutil.which, _PROGRAMS.get(name, (name,)))), None)


def python_on_cpu(name):
    """The command that runs this Python on an emulated x86 CPU."""
    # That variable can make numpy use instructions that this CPU lacks.
    return ["qemu-x86_64", "-cpu", name, "-U", "OPENBLAS_CORETYPE", sys.executable]


def tools_needed_by(item):
    marked = [tool for mark in item.iter_markers("needs") for tool in mark.args]
    return marked + [tool for name, tool in TOOLS_OF_FIXTURES.items() if name in item.fixturenames]
