"""Finds a project's root and reads its settings."""

import os
from pathlib import Path
from typing import Any

import platformdirs

from tvm_harness.core.record import Record
from tvm_harness.core.settings import DEFAULT_MODELS, Settings
from tvm_harness.store.files import read_toml, validate

PACKAGE = Path(__file__).parents[1]


class Project(Record, frozen=True):
    root: Path
    settings: Settings

    @property
    def model_folders(self) -> list[Path]:
        stated = self.settings.models
        return [self.root / folder for folder in (DEFAULT_MODELS if stated is None else stated)]

    @property
    def cache_folder(self) -> Path:
        if chosen := os.environ.get("TVM_HARNESS_CACHE"):
            return Path(chosen).expanduser().absolute()
        if self.settings.cache_dir:
            return self.root / Path(self.settings.cache_dir).expanduser()
        return platformdirs.user_cache_path("tvm-harness")


def stated_settings(root: Path) -> dict[str, Any]:
    path = root / "pyproject.toml"
    stated = (read_toml(path) if path.is_file() else {}).get("tool", {}).get("tvm-harness", {})
    return validate(stated, dict[str, Any], path)


def load_project(root: Path) -> Project:
    return Project(root, validate(stated_settings(root), Settings, root / "pyproject.toml"))


def find_root(start: Path) -> Path:
    """The nearest project at or above `start`, or else `start`, which has the default settings."""
    for folder in (start, *start.parents):
        if loads_plugin(folder) or _mentions(folder / "pyproject.toml", b"[tool.tvm-harness"):
            return folder
    return start


def loads_plugin(folder: Path) -> bool:
    return _mentions(folder / "conftest.py", b"tvm_harness.plugin")


def _mentions(file: Path, text: bytes) -> bool:
    """The file may belong to another project, so it is neither run nor parsed."""
    return os.access(file, os.R_OK) and text in file.read_bytes()


def shipped_project() -> Path:
    """The suites, zoo and expectations that came with this installation."""
    packaged = PACKAGE / "_project"
    return packaged if packaged.is_dir() else PACKAGE.parents[1]
