"""Finds the project's files that a script needs, and leaves out those that must not be shared."""

import contextlib
import functools
import os
import stat
import tempfile
from collections.abc import Collection
from pathlib import Path

from tvm_harness.core.case import Case, Level
from tvm_harness.core.own_files import OwnFiles
from tvm_harness.core.record import Record
from tvm_harness.steps.build import build_spec_of
from tvm_harness.steps.prepare import PreparedModel
from tvm_harness.steps.session import Session
from tvm_harness.wire.build_spec import module_file
from tvm_harness.wire.jobs import ListPipelineFiles
from tvm_harness.workers.worker import WorkerFailed


class PipelineFiles(Record, frozen=True):
    """The files that the importer and the level need."""

    # The subfolder that they go in, and each file by its name in the copy.
    folder: str
    paths: dict[str, Path]
    left_out: tuple[str, ...]

    @property
    def listing(self) -> OwnFiles:
        return OwnFiles(tuple(self.paths), self.left_out)


def own_modules(session: Session, level: Level) -> dict[str, bytes]:
    """The files that define a user's pipeline functions, which the script needs."""
    names = {module_file(step.name) for step in level.passes if ":" in step.name}
    root = session.config.project.root
    return {name: (root / name).read_bytes() for name in names if (root / name).is_file()}


def pipeline_files(
    session: Session, case: Case, model: PreparedModel, taken: Collection[str]
) -> PipelineFiles:
    """They go beside the script, unless one of them has a name that is `taken`."""
    roots = [session.config.project.root]
    importer = model.bound.importer
    found = dict.fromkeys(own_modules(session, case.level), roots[0])
    if importer and importer.function:
        roots.insert(0, importer.root)
    if case.level.has_functions or model.bound.has_function:
        with session.log_for(case) as log, session.tvm.worker(log, session.config.limits) as worker:
            (listing := worker.scratch / "listing").touch()
            with contextlib.suppress(WorkerFailed):  # the script may be meant to reproduce this
                worker.call(ListPipelineFiles(build_spec_of(session, case, model), listing))
            read = {Path(os.fsdecode(name)) for name in listing.read_bytes().split(b"\0")}
        for path in read - {model.bound.file}:
            root = next((root for root in roots if path.is_relative_to(root)), None)
            if root and ".." not in path.parts and path.is_file():
                found[str(path.relative_to(root))] = root
    folder = "" if found.keys().isdisjoint(taken) else "pipeline"
    shared = dict[str, Path]()
    left_out = list[str]()
    for name, root in sorted(found.items()):
        if _is_hidden(root, name) or _is_private(root, name):
            left_out.append(str(Path(folder, name)))
        else:
            shared[str(Path(folder, name))] = root / name
    return PipelineFiles(folder, shared, tuple(left_out))


def _is_hidden(root: Path, name: str) -> bool:
    """A link to a hidden file is hidden too."""
    target = os.path.relpath((root / name).resolve(), root.resolve())
    parts = (*Path(name).parts, *Path(target).parts)
    return any(part.startswith(".") and part != ".." for part in parts)


def _is_private(root: Path, name: str) -> bool:
    """Whether other users may not read the file, or a folder of the project that holds it.

    Where the umask makes every new file so, source code is private only if it is stricter still.
    """
    needed = stat.S_IROTH
    if name.endswith(".py"):
        needed = (stat.S_IRGRP | stat.S_IROTH) & _mode_of_new_files()
    inner = (Path(name), *Path(name).parents[:-1])
    return any((root / each).stat().st_mode & needed != needed for each in inner)


@functools.cache
def _mode_of_new_files() -> int:
    """Python can read the umask only by changing it, which would affect other threads."""
    with tempfile.TemporaryDirectory() as scratch:
        (new_file := Path(scratch, "new")).touch()
        return new_file.stat().st_mode
