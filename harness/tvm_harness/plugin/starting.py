"""Stores a run before anything can fail. Otherwise the gate would judge the previous run."""

from pathlib import Path

import pytest

from tvm_harness.matrix.config import results_folder
from tvm_harness.matrix.options import Options, results_option
from tvm_harness.plugin import stash
from tvm_harness.plugin.locating import root_of
from tvm_harness.runner.recording import Recording

# With any of these options, pytest only prints information and runs no test.
_INFORMATION_ONLY = (
    *("collectonly", "markers", "showfixtures", "show_fixtures_per_test"),
    *("setuponly", "setupplan", "cacheshow"),
)
_EXITS_AT_ONCE = {"-h", "--help", "-V", "-VV", "--version", "--co", "--collect-only"}


def words_of(config: pytest.Config) -> list[str]:
    return [str(word) for word in config.invocation_params.args]


def begin_recording(config: pytest.Config, root: Path, options: Options) -> Recording | None:
    if any(getattr(config.option, name, None) for name in _INFORMATION_ONLY):
        return None
    return Recording(results_folder(root, options), ["pytest", *words_of(config)], options)


def record_if_refused(config: pytest.Config) -> None:
    """Record a failed run if pytest rejects an option, which happens before configuration."""
    words = words_of(config)
    if stash.WAS_CONFIGURED in config.stash or _EXITS_AT_ONCE.intersection(words):
        return
    options, paths = results_option(words), [word for word in words if not word.startswith("-")]
    recording = Recording(
        results_folder(root_of(config, paths), options), ["pytest", *words], options
    )
    recording.give_up("pytest could not read its options or load a plugin")
