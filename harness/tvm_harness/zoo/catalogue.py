"""Lists the models in the zoo, and picks those that the user names."""

import fnmatch
import glob
import itertools
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from tvm_harness.core.errors import UsageError
from tvm_harness.core.model import MODEL_SUFFIXES, Manifest, ModelSpec, Source
from tvm_harness.core.settings import DEFAULT_TARGETS
from tvm_harness.failures.defects import Defect
from tvm_harness.store import files
from tvm_harness.wire.backends import BACKENDS
from tvm_harness.wire.words import nearest

# Format 2 adds `sizes`, and `bind` and `inline` as values of `prepare`. Format 3 adds `opt-levels`,
# `targets` and `importer`.
FORMAT = 3


def list_models(folders: Sequence[Path]) -> list[ModelSpec]:
    by_name = defaultdict(list)
    for folder in folders:
        for spec in _in_folder(folder):
            by_name[spec.name].append(spec)
    models = []
    for name, (spec, *others) in sorted(by_name.items()):
        if others:
            paths = " and ".join(files.shown(each.path) for each in (spec, *others))
            spec = replace(spec, problem=f"{paths} are both called {name!r}; rename one")
        models.append(spec)
    return models


def select_models(zoo: Sequence[ModelSpec], wanted: Sequence[str], root: Path) -> list[ModelSpec]:
    """The models that each word selects. A word is a name, a tag, a glob or a path."""
    chosen = {(m.key, m.path): m for word in wanted for m in _matching(zoo, word, root)}
    by_name = defaultdict(list)
    for spec in chosen.values():
        by_name[spec.name].append(spec)
    # Exports are often all called model.onnx, and their ids must still differ.
    return [
        spec if len(namesakes) == 1 else replace(spec, name=spec.key)
        for namesakes in by_name.values()
        for spec in namesakes
    ]


def defect_model(defect: Defect, path: Path) -> ModelSpec:
    """A known defect's model, with the level and the target that it needs, if they are unusual.

    A generated level is named after its defect.
    """
    level = defect.name if defect.passes else defect.level
    kind = defect.target.partition("-")[0]
    manifest = Manifest(
        source=Source(file=path.name),
        opt_levels=None if level.isdigit() else (level,),
        targets=(kind,) if kind in BACKENDS.keys() - DEFAULT_TARGETS else None,
    )
    return ModelSpec(defect.name, path, f"defects:{defect.name}", manifest)


def _matching(zoo: Sequence[ModelSpec], word: str, root: Path) -> list[ModelSpec]:
    named = [spec for spec in zoo if spec.name == word]
    named = named or [
        s for s in zoo if word in s.manifest.tags or fnmatch.fnmatchcase(s.name, word)
    ]
    if named:
        return named
    given = Path(word).expanduser()
    matches = [given] if given.exists() else map(Path, sorted(glob.glob(str(given))))  # noqa: PTH207
    found = []
    for path in (Path(os.path.normpath(match.absolute())) for match in matches):
        for spec in _in_folder(path) if path.is_dir() else _of_file(path):
            member = next((m for m in zoo if (m.path, m.name) == (spec.path, spec.name)), None)
            key = os.path.relpath(spec.path.with_name(spec.name + spec.path.suffix), root)
            found.append(member or replace(spec, key=key if "/" in key else f"./{key}"))
    if found:
        return found
    if given.is_dir():
        raise UsageError(f"{word}: the folder holds no .onnx, .onnxtxt or .toml file")
    if given.suffix.lower() in (*MODEL_SUFFIXES, ".toml") or "/" in word:
        beside = [p.name for p in given.parent.glob("*") if p.suffix.lower() in MODEL_SUFFIXES]
        advice = f"; {nearest(given.name, beside)}" if beside else ""
        raise UsageError(f"{word}: no such file{advice}")
    known = {spec.name for spec in zoo} | {tag for spec in zoo for tag in spec.manifest.tags}
    raise UsageError(f"there is no model or tag {word!r}; {nearest(word, known)}")


def _in_folder(folder: Path) -> Iterator[ModelSpec]:
    paths: list[Path] = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        paths += [Path(parent, name) for name in sorted(names) if not name.startswith(".")]
    manifests = [p for p in paths if p.suffix.lower() == ".toml" and p.name != "pyproject.toml"]
    described = [spec for path in manifests for spec in _of_manifest(path)]
    yield from described
    claimed = {
        os.path.normpath(spec.path.parent / (spec.manifest.source.file or "")) for spec in described
    }
    unreadable = {spec.path.with_suffix("") for spec in described if spec.problem}
    for path in paths:
        is_bare = str(path) not in claimed and path.with_suffix("") not in unreadable
        if is_bare and path.suffix.lower() in MODEL_SUFFIXES:
            yield _bare(path)


def _of_file(path: Path) -> list[ModelSpec]:
    if path.suffix.lower() == ".toml":
        return _of_manifest(path)
    manifest = path.with_suffix(".toml")
    described = _of_manifest(manifest) if manifest.is_file() else []
    mine = [spec for spec in described if spec.problem or spec.manifest.source.file == path.name]
    return mine or [_bare(path)]


def _bare(path: Path) -> ModelSpec:
    return ModelSpec(path.stem, path, path.stem, Manifest(source=Source(file=path.name)))


def _of_manifest(path: Path) -> list[ModelSpec]:
    try:
        data = files.read_toml(path)
        files.check_format(data, FORMAT, path)
        manifest = _with_default_file(files.validate(data, Manifest, path), path)
    except UsageError as error:
        return [ModelSpec(path.stem, path, path.stem, problem=str(error))]
    source, specs = manifest.source, []
    for values in itertools.product(*source.each.values()):
        name = "_".join([path.stem, *map(str, values)])
        arguments = source.arguments | dict(zip(source.each, values, strict=True))
        member = replace(manifest, source=replace(source, arguments=arguments, each={}))
        specs.append(ModelSpec(name, path, name, member))
    return specs


def _with_default_file(manifest: Manifest, path: Path) -> Manifest:
    source = manifest.source
    if source.file or source.url or source.builder:
        return manifest
    for beside in sorted(path.parent.glob(f"{glob.escape(path.stem)}.*")):
        if beside.stem == path.stem and beside.suffix.lower() in MODEL_SUFFIXES:
            return replace(manifest, source=replace(source, file=beside.name))
    raise UsageError(
        f"{files.shown(path)}: it has no [source], and no {path.stem}.onnx is beside it"
    )
