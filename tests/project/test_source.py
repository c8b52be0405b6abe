"""Rules about the source that the linters do not check."""

import ast
from collections import Counter

from tvm_harness.store.project import PACKAGE


def test_no_two_classes_share_a_name():
    modules = (ast.parse(path.read_text()) for path in PACKAGE.rglob("*.py"))
    nodes = (node for module in modules for node in ast.walk(module))
    names = Counter(node.name.lstrip("_") for node in nodes if isinstance(node, ast.ClassDef))
    assert len(names) > 100
    assert [name for name, count in names.items() if count > 1] == []
