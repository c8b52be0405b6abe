"""Parametrises each test that takes a `case`, and keeps this shard's tests."""

import os
from collections.abc import Generator, Sequence
from typing import Any

import pytest

from tvm_harness.core.case import Case
from tvm_harness.core.errors import HarnessError, UsageError
from tvm_harness.core.record import Record, to_json
from tvm_harness.core.result import DEFAULT_SUITE
from tvm_harness.plugin import stash
from tvm_harness.plugin.benchmarking import apply_selection
from tvm_harness.runner.planning import PlannedCase, plan_run
from tvm_harness.suites.suite import Suite
from tvm_harness.suites.table import find_suite


class _Marker(Record, frozen=True):
    """The arguments of `@pytest.mark.matrix`."""

    suite: str = DEFAULT_SUITE
    extra_levels: Sequence[str | int] = ()
    needs_device: bool = True


def case_of(item: pytest.Item) -> Case | None:
    case = item.callspec.params.get("case") if hasattr(item, "callspec") else None
    return case if isinstance(case, Case) else None


def is_hunt(item: pytest.Item) -> bool:
    return "defect_hunt" in getattr(item, "fixturenames", ())


def planned_case(
    item: pytest.Item, suite: Suite, case: Case, needs_device: bool = True
) -> PlannedCase:
    return PlannedCase(suite, case, item.nodeid, os.path.relpath(item.path), needs_device)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "case" not in metafunc.fixturenames or _is_parametrised(metafunc):
        return
    metafunc.config.stash[stash.HAS_SUITES] = True
    session, matrix = metafunc.config.stash[stash.SESSION], metafunc.config.stash[stash.MATRIX]
    try:
        suite, marker = _marked(metafunc.definition)
        is_wanted = not suite.is_opt_in or matrix.options.nightly or is_named(metafunc.definition)
        cases = suite.cases(session, matrix, marker.extra_levels) if is_wanted else []
    except HarnessError as error:
        raise pytest.Collector.CollectError(f"{metafunc.definition.nodeid}: {error}") from None
    if cases and not metafunc.config.option.collectonly:
        session.start()  # so that TVM is imported while collection goes on
    metafunc.parametrize("case", cases, ids=[case.id for case in cases])


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(
    config: pytest.Config, items: list[pytest.Item]
) -> Generator[None, None, None]:
    # pytest creates a skipped placeholder test for a suite that has no cases.
    items[:] = [item for item in items if not _is_placeholder(item)]
    if not config.stash[stash.MATRIX].options.nightly:
        items[:] = [item for item in items if not is_hunt(item) or is_named(item)]
    yield
    cases, others = [], []
    for item in items:
        if case := case_of(item):
            suite, marker = _marked(item)
            if apply_selection(config, item, suite.is_timed):
                cases.append(planned_case(item, suite, case, marker.needs_device))
            else:
                others.append(item.nodeid)
        elif not is_hunt(item):
            others.append(item.nodeid)
    plan = config.stash[stash.PLAN] = plan_run(config.stash[stash.SESSION].config, cases, others)
    if listing := config.option.harness_list_cases:
        listing.write_bytes(to_json([each.as_project_case() for each in cases]))
    if plan.shard is not None:
        mine = {*(each.name for each in plan.cases), *plan.other_tests}
        mine.update(item.nodeid for item in items if is_hunt(item))  # a hunt shards its own graphs
        config.hook.pytest_deselected(items=[item for item in items if item.nodeid not in mine])
        items[:] = [item for item in items if item.nodeid in mine]


def _marked(node: Any) -> tuple[Suite, _Marker]:
    mark = node.get_closest_marker("matrix")
    try:
        marker = _Marker(*mark.args, **mark.kwargs) if mark else _Marker()
    except TypeError as error:
        takes = ", ".join(_Marker.__struct_fields__)
        raise UsageError(f"the marker `matrix` takes {takes}: {error}") from None
    return find_suite(marker.suite), marker


def is_named(test: pytest.Item) -> bool:
    """Whether the test's file was named on the command line, and not only its folder."""
    config = test.config
    named = (
        (config.invocation_params.dir / word.partition("::")[0]).resolve() for word in config.args
    )
    return test.path.resolve() in named


def _is_placeholder(item: pytest.Item) -> bool:
    is_ours = "case" in getattr(item, "fixturenames", ()) and case_of(item) is None
    reasons = (str(mark.kwargs.get("reason")) for mark in item.iter_markers("skip"))
    return is_ours and any(reason.startswith("got empty parameter set") for reason in reasons)


def _is_parametrised(metafunc: pytest.Metafunc) -> bool:
    """Whether the test defines its own `case` parameter, which is unrelated to the harness."""
    for mark in metafunc.definition.iter_markers("parametrize"):
        names = mark.args[0] if mark.args else mark.kwargs["argnames"]
        if "case" in (names.replace(" ", "").split(",") if isinstance(names, str) else names):
            return True
    return bool(metafunc._arg2fixturedefs.get("case"))
