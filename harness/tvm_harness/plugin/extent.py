"""Finds whether a run selected all the project's cases, so that its report can say so later."""

import pytest

from tvm_harness.plugin import stash

# pytest's and pytest-benchmark's options that leave tests out without deselecting them.
_LEAVING_OUT = ("ignore", "ignore_glob", "lf", "stepwise", "benchmark_only", "benchmark_skip")


def is_whole_project(config: pytest.Config, has_deselected: bool) -> bool | None:
    """None if only a list of the project's cases could tell."""
    if has_deselected:
        return False
    shared = config.stash[stash.SESSION].config
    options, root = shared.options, shared.project.root
    changes_cases = (
        *(options.model, options.operator, options.opt_level, options.no_timing),
        *(options.dim, options.shape, options.sizes, options.prepare, options.threads),
        *(config.getoption(name, None) for name in _LEAVING_OUT),
    )
    paths = {(config.invocation_params.dir / word).resolve() for word in config.args}
    has_all_files = not paths.isdisjoint((root.resolve(), (root / "suites").resolve()))
    return True if has_all_files and not any(changes_cases) else None
