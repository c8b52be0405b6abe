"""Finds the project whose `conftest.py` loaded the plugin."""

from collections.abc import Sequence
from pathlib import Path

import pytest

from tvm_harness.store.project import find_root


def root_of(config: pytest.Config, words: Sequence[str]) -> Path:
    """The nearest project above the tests.

    `rootpath` is not used, because it moves when an option's value looks like a path. Such a value
    also makes pytest load the `conftest.py` of any other project that it points into.
    """
    roots = set()
    for plugin in config.pluginmanager.get_plugins():
        file = getattr(plugin, "__file__", None) or ""
        names = getattr(plugin, "pytest_plugins", ()) if file.endswith("conftest.py") else ()
        if "tvm_harness.plugin" in names:
            roots.add(Path(file).parent.resolve())
    here = config.invocation_params.dir
    for word in words:
        path = (here / word.partition("::")[0]).resolve()
        if root := next((folder for folder in (path, *path.parents) if folder in roots), None):
            return root
    return find_root(here)
