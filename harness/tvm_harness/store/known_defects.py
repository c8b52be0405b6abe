"""Keeps the known defects in `results/defects.toml`, and their reduced models beside it."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec

from tvm_harness.core.errors import UsageError
from tvm_harness.core.record import TomlRecord
from tvm_harness.failures.defects import Defect
from tvm_harness.store import files
from tvm_harness.store.toml_text import as_toml, comments_by_entry

# Formats 2 and 3 add the keys that `Defect` marks. Format 2 also adds models in ONNX's text format.
FORMAT = 3
# For each suffix of a model, the suffix of its inputs.
_INPUTS = {".onnx": ".inputs.npz", ".onnxtxt": ".inputs.json"}
_HEADING = "# The defects that `tvm-harness hunt` knows. Their models are in defects/."


class _DefectsFile(TomlRecord, frozen=True):
    format: int = FORMAT
    defect: tuple[Defect, ...] = ()


class KnownDefects:
    def __init__(self, results: Path) -> None:
        self.path = results / "defects.toml"
        self._results = results

    def model_of(self, defect: Defect) -> Path:
        binary = self._results / "defects" / f"{defect.name}.onnx"
        return binary if binary.exists() else binary.with_suffix(".onnxtxt")

    def may_have(self, name: str) -> bool:
        """It does not read the file, which may be damaged, for a name that is not a defect's."""
        paths = (self._results / "defects" / f"{name}{suffix}" for suffix in _INPUTS)
        return any(map(os.path.exists, paths))

    def named(self, name: str) -> Defect | None:
        return next((defect for defect in self.read() if defect.name == name), None)

    def how_to_forget(self, defect: Defect) -> str:
        return f"remove {defect.name!r} from {files.shown(self.path)}"

    def read(self) -> tuple[Defect, ...]:
        if not self.path.exists():
            return ()
        data = files.read_toml(self.path)
        files.check_format(data, FORMAT, self.path)
        defects = files.validate(data, _DefectsFile, self.path).defect
        for name, count in Counter(defect.name for defect in defects).items():
            if count > 1:
                raise UsageError(f"{files.shown(self.path)}: {name!r} is listed {count} times")
        return defects

    def update(self, changed: Iterable[Defect], models: Mapping[str, Path]) -> None:
        """Comments are preserved. If two shards add the same name, the first one wins."""
        if not (changed := list(changed)):
            return
        with files.results_lock(self._results, "defects"):
            entries = {defect.name: defect for defect in self.read()}
            text = files.read_text(self.path) if self.path.exists() else _HEADING
            heading, *blocks = comments_by_entry(text, "defect")
            comments = dict(zip(entries, blocks, strict=False))
            for defect in changed:
                if defect.name in models and defect.name in entries:
                    continue
                if defect.name in models:
                    self._store_model(defect, models[defect.name])
                entries[defect.name] = defect
            parts = [f"{heading}\nformat = {FORMAT}\n".lstrip()]
            for name in sorted(entries):
                entry = _as_toml(entries[name])
                parts.append(f"{comments.get(name, '')}\n[[defect]]\n{entry}".lstrip())
            files.write_file(self.path, "\n".join(parts))

    def _store_model(self, defect: Defect, model: Path) -> None:
        stored = self.model_of(defect)
        for suffix in (model.suffix, _INPUTS[model.suffix]):
            files.copy_file(model.with_suffix(suffix), stored.with_suffix(suffix))
        # A defect of the same name may have been removed from the file, and left its model.
        for other in _INPUTS.keys() - {model.suffix}:
            stored.with_suffix(other).unlink(missing_ok=True)
            stored.with_suffix(_INPUTS[other]).unlink(missing_ok=True)


def _as_toml(defect: Defect) -> str:
    entry = msgspec.to_builtins(defect)
    if defect.passes:
        entry["passes"] = [{k: v for k, v in step.items() if v} for step in entry["passes"]]
    return as_toml(entry)
