"""Makes a script self-contained, by inlining the source of everything it uses from the harness.

This keeps reproducers and bundle runners consistent with the harness. Code that is inlined must
import names, not modules, and no two of its definitions may have the same name.
"""

import ast
import threading
from functools import cache
from pathlib import Path

from tvm_harness.store.project import PACKAGE

_OURS = "tvm_harness."
_DIVIDER = "# What follows is the source of tvm-harness itself, so that this file needs none."
# Definitions are identified by their AST nodes, so two threads must not both parse a module.
_ONE_AT_A_TIME = threading.Lock()


def standalone(source: str, code_if_missing: int | None = None, set_up: str = "") -> str:
    """The script's docstring, the imports, its own code, the inlined code, then its final `if`.

    `code_if_missing` is the exit code for an environment in which one of the imports fails.
    `set_up` is an import from the harness and a call, which must run before the other imports.
    """
    with _ONE_AT_A_TIME:
        script = _ParsedModule(source)
        inliner = _Inliner()
        docstring, *statements, entry = script.tree.body
        own = [node for node in statements if not isinstance(node, ast.Import | ast.ImportFrom)]
        for name in {name for node in own for name in _names_bound(node)}:
            inliner.owners[name] = script.bindings[name]
        first = _inlined_call(inliner, _ParsedModule(set_up)) if set_up else ""
        for node in own:
            inliner.add_used_by(script, node)
    imports = inliner.import_lines()
    if code_if_missing is not None:
        said = ["    import traceback", "", "    traceback.print_exc()"]
        imports = ["try:", *(f"    {line}" for line in imports), "except Exception:", *said]
        imports.append(f"    raise SystemExit({code_if_missing}) from None")
    imports = ["from __future__ import annotations", "", *filter(None, [first]), *imports]
    inlined = [_DIVIDER, *inliner.texts] if inliner.texts else []
    parts = [*map(script.text_of, own), *inlined, script.text_of(entry)]
    return (
        "\n\n".join([script.text_of(docstring), "\n".join(imports) + "\n", "\n\n\n".join(parts)])
        + "\n"
    )


def _inlined_call(inliner: "_Inliner", module: "_ParsedModule") -> str:
    inliner.add_used_by(module, call := module.tree.body[-1])
    parts = ["\n".join(inliner.import_lines()), *inliner.texts, module.text_of(call)]
    inliner.texts.clear()
    return "\n\n\n".join(parts) + "\n"


class _ParsedModule:
    def __init__(self, source: str) -> None:
        self.tree = ast.parse(source)
        self.bindings = {name: node for node in self.tree.body for name in _names_bound(node)}
        self._lines = source.split("\n")

    def text_of(self, node: ast.stmt) -> str:
        """The source of a definition, with its decorators and the comments directly above it."""
        first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ()))) - 1
        while first and self._lines[first - 1].startswith("#"):
            first -= 1
        return "\n".join(self._lines[first : node.end_lineno])


class _Inliner:
    def __init__(self) -> None:
        # Each definition comes after those that it uses.
        self.texts: list[str] = []
        self.owners: dict[str, ast.stmt] = {}
        self._imports: dict[str, set[str]] = {}

    def add_used_by(self, module: _ParsedModule, node: ast.stmt) -> None:
        for name in dict.fromkeys(n.id for n in ast.walk(node) if isinstance(n, ast.Name)):
            if name in module.bindings:
                self._add(module, name)

    def import_lines(self) -> list[str]:
        plain = [f"import {name}" for name in sorted(self._imports.get("", ()))]
        named = sorted((module, names) for module, names in self._imports.items() if module)
        return plain + [f"from {module} import {', '.join(sorted(n))}" for module, n in named]

    def _add(self, module: _ParsedModule, name: str) -> None:
        node = module.bindings[name]
        if isinstance(node, ast.ImportFrom) and str(node.module).startswith(_OURS):
            self._add(_module_named(str(node.module)), name)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            alias = next(alias for alias in node.names if _name_of(alias) == name)
            source = str(node.module) if isinstance(node, ast.ImportFrom) else ""
            self._imports.setdefault(source, set()).add(ast.unparse(alias))
        elif name not in self.owners:
            for bound in _names_bound(node):
                self._claim(bound, node)
            self.add_used_by(module, node)
            self.texts.append(module.text_of(node))
        else:
            self._claim(name, node)

    def _claim(self, name: str, node: ast.stmt) -> None:
        if self.owners.setdefault(name, node) is not node:
            raise NameError(f"two embedded definitions are both called {name}")


@cache
def _module_named(name: str) -> _ParsedModule:
    path = Path(PACKAGE, *name.removeprefix(_OURS).split(".")).with_suffix(".py")
    return _ParsedModule(path.read_text(encoding="utf-8"))


def _names_bound(node: ast.stmt) -> list[str]:
    if isinstance(node, ast.Import | ast.ImportFrom):
        return [_name_of(alias) for alias in node.names]
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return [node.name]
    targets = getattr(node, "targets", [node.target] if isinstance(node, ast.AnnAssign) else [])
    return [n.id for target in targets for n in ast.walk(target) if isinstance(n, ast.Name)]


def _name_of(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]
