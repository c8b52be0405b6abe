"""Rules about the source that the linters do not check."""

import ast
import re
from collections import Counter

from tvm_harness.store.project import PACKAGE
from tvm_harness.wire.backends import BACKENDS


def test_no_two_classes_share_a_name():
    modules = (ast.parse(path.read_text()) for path in PACKAGE.rglob("*.py"))
    nodes = (node for module in modules for node in ast.walk(module))
    names = Counter(node.name.lstrip("_") for node in nodes if isinstance(node, ast.ClassDef))
    assert len(names) > 100
    assert [name for name, count in names.items() if count > 1] == []


def asks_the_kind(node):
    """Whether it compares with a kind of target, or tests if a device has a GPU."""
    if isinstance(node, ast.Compare) or "startswith" in ast.dump(getattr(node, "func", ast.Pass())):
        kinds = "|".join([*BACKENDS, "gpu"])
        return re.search(rf"'({kinds})'|\b(CPU|CUDA|OPENCL|ROCM)\b(?![ '])", ast.unparse(node))
    conditions = [getattr(node, name, None) for name in ("test", "operand")]
    if isinstance(node, ast.BoolOp):
        conditions += node.values
    return any(getattr(each, "attr", None) == "gpu" for each in conditions)


def test_at_most_ten_lines_outside_the_back_ends_ask_what_kind_a_target_is():
    """Read a field of the target's `Backend` instead, or put the code in a back end."""
    asking = set()
    for path in PACKAGE.rglob("*.py"):
        if "backends" in path.relative_to(PACKAGE).with_suffix("").parts:
            continue
        nodes = filter(asks_the_kind, ast.walk(ast.parse(path.read_text())))
        asking |= {f"{path.name}:{node.lineno}" for node in nodes}
    assert 0 < len(asking) <= 10, sorted(asking)
