"""Copies the shipped suites, zoo and known failures into a user's folder, overwriting nothing."""

import json
from importlib.metadata import distribution
from pathlib import Path

from tvm_harness.core.errors import UsageError
from tvm_harness.core.record import Record
from tvm_harness.store.files import shown, write_file
from tvm_harness.store.project import shipped_project

_COPIED = (
    "conftest.py",
    "suites",
    "models",
    "results/expectations",
    "results/defects",
    "results/defects.toml",
    ".github/workflows/nightly.yml",
)
_NOT_BARE = ("models/", "results/expectations/", "suites/test_conformance.py")
_SETTINGS = """\
[tool.tvm-harness]
# These are the suites' defaults. Once stated, they also apply to `assess` and `bench`, which
# otherwise build `fast` for `native`.
# targets = ["llvm"]
# opt-levels = [0, 1, 2, 3]

[tool.pytest.ini_options]
testpaths = ["suites"]
"""


class Scaffold(Record, frozen=True):
    written: list[str]
    kept: list[str]
    advice: list[str]


def scaffold(folder: Path, is_bare: bool = False) -> Scaffold:
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{shown(folder)}: it is a file, not a folder")
    shipped, made = shipped_project(), Scaffold([], [], [])
    contents = {
        str(path.relative_to(shipped)): path.read_bytes()
        for name in _COPIED
        for path in [shipped / name, *sorted((shipped / name).rglob("*"))]
        if path.is_file() and "__pycache__" not in path.parts
    }
    if is_bare:
        contents = {name: text for name, text in contents.items() if not name.startswith(_NOT_BARE)}
        contents["models/.gitkeep"] = b""
    if (folder / "results/defects.toml").exists():
        # Its entries would not match the shipped models.
        contents = {k: v for k, v in contents.items() if not k.startswith("results/defects/")}
    contents["pyproject.toml"] = _SETTINGS.encode()
    contents["requirements.txt"] = _requirement().encode()
    contents[".gitignore"] = (
        b"__pycache__/\n.pytest_cache/\n.benchmarks/\n.tvm-harness-files.jsonl\n"
    )
    for name, content in contents.items():
        if not (folder / name).exists():
            write_file(folder / name, content)
            made.written.append(name)
        elif (folder / name).read_bytes() != content:
            made.kept.append(name)
    if b"tvm_harness.plugin" not in (folder / "conftest.py").read_bytes():
        made.advice.append(f"Add to your conftest.py: {contents['conftest.py'].decode().strip()}")
    return made


def _requirement() -> str:
    """How the workflow installs the harness: from this copy's source, since it is not on PyPI."""
    origin = json.loads(distribution("tvm-harness").read_text("direct_url.json") or "{}")
    url, control = origin.get("url", "file:///path/to/tvm-harness"), origin.get("vcs_info")
    source = f"{control['vcs']}+{url}@{control['commit_id']}" if control else url
    remark = "# The nightly workflow installs this, so it must be a place that CI reaches."
    return f"{remark}\ntvm-harness @ {source}\n"
