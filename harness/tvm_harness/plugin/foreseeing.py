"""Finds the case that a test will run, if nothing that the test does first can affect it."""

import ast
import inspect
import re
import textwrap
from collections.abc import Callable
from functools import cache
from types import ModuleType

import pytest

from tvm_harness.plugin.selecting import case_of, planned_case
from tvm_harness.runner.planning import PlannedCase
from tvm_harness.runner.runner import suite_of_method

_FIRST_STATEMENT = re.compile(r"(?:\w+ = )?runner\.(\w+)\(case\)(?:\.assert_ok\(\))?")
# With these, a conftest.py can skip a test or change its surroundings.
_HOOKS = (
    *("pytest_runtest_protocol", "pytest_runtest_setup"),
    *("pytest_runtest_call", "pytest_pyfunc_call"),
)


def foreseen_case(item: pytest.Item) -> PlannedCase | None:
    case = case_of(item)
    if case is None or not isinstance(item, pytest.Function):
        return None
    if _may_be_skipped(item) or not _needs_no_setup(item):
        return None
    suite = suite_of_method(_method_called_first(item.function), case)
    return planned_case(item, suite, case) if suite else None


def is_skipped(item: pytest.Item) -> bool:
    return item.get_closest_marker("skip") is not None


def _may_be_skipped(item: pytest.Item) -> bool:
    for mark in item.iter_markers("skipif"):
        conditions = mark.args or [mark.kwargs.get("condition", True)]
        if any(conditions):  # pytest evaluates a string later, so that counts too
            return True
    is_not_run = any(not mark.kwargs.get("run", True) for mark in item.iter_markers("xfail"))
    return is_not_run or is_skipped(item)


def _needs_no_setup(item: pytest.Function) -> bool:
    """A user's fixture must last for the whole session, and have been set up already."""
    for name, definitions in item._fixtureinfo.name2fixturedefs.items():
        fixture = definitions[-1]
        if name == "case" or fixture.func.__module__.startswith("_pytest.fixtures"):
            continue
        if name == "runner":
            is_ready = fixture.func.__module__.startswith("tvm_harness.")
        else:
            is_lasting = fixture.scope == "session" and name not in item.callspec.params
            is_ready = is_lasting and bool(fixture.cached_result and not fixture.cached_result[2])
        if not is_ready:
            return False
    hooks = (hook for name in _HOOKS for hook in getattr(item.ihook, name).get_hookimpls())
    return not any(_is_conftest(hook.plugin) for hook in hooks)


def _is_conftest(plugin: object) -> bool:
    return isinstance(plugin, ModuleType) and str(plugin.__file__).endswith("conftest.py")


@cache
def _method_called_first(function: Callable[..., object]) -> str:
    """Empty unless the function's first statement passes `case` to a method of `runner`."""
    if hasattr(function, "__wrapped__"):
        return ""
    try:
        definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    except (OSError, TypeError, SyntaxError):
        return ""
    if not isinstance(definition, ast.FunctionDef):
        return ""
    has_docstring = ast.get_docstring(definition) is not None
    statements = definition.body[1:] if has_docstring else definition.body
    match = statements and _FIRST_STATEMENT.fullmatch(ast.unparse(statements[0]))
    return match[1] if match else ""
