"""Stores baselines as small JSON files. Their builds are kept outside git, named by content."""

import contextlib
import json
import os
import time
from pathlib import Path

import msgspec

from tvm_harness.core.errors import UsageError
from tvm_harness.core.measurement import Baseline
from tvm_harness.core.result import CaseResult
from tvm_harness.core.run import Run
from tvm_harness.store import files

FORMAT = 1
_MAX_SAMPLES = 40
# Another branch's baselines may need a build that this one's do not.
_UNUSED_SECONDS = 30 * 24 * 3600


class Baselines:
    def __init__(self, results: Path) -> None:
        self._results = results
        self._builds = results / "builds"

    def path(self, device: str, case_id: str, model_key: str) -> Path:
        """A file outside the zoo is named with its path, so that equal names do not collide."""
        name = f"{case_id} of {model_key}" if "/" in model_key else case_id
        return self._results / "baselines" / device / f"{files.file_name(name)}.json"

    def read(self, device: str, case_id: str, model_key: str) -> Baseline | None:
        path = self.path(device, case_id, model_key)
        return files.read_json(path, Baseline, FORMAT) if path.exists() else None

    def under_bare_name(self, device: str, case_id: str, model: str) -> Baseline | None:
        """The first release did not put a file's path in the name of its baseline.

        Such a file may belong to another model, so it counts only if it has this `model` digest.
        """
        with contextlib.suppress(UsageError):
            baseline = self.read(device, case_id, "")
            if baseline is not None and baseline.model == model:
                return baseline
        return None

    def record(self, result: CaseResult, run: Run) -> None:
        measured, build = result.measurement, result.build
        assert measured is not None
        assert build is not None
        place = (result.device, result.id, result.model_key)
        self.read(*place)  # raises if it is unreadable, so that it is not overwritten
        baseline = Baseline(
            format=FORMAT,
            case=result.id,
            run=run.id,
            model=measured.model,
            fingerprint=measured.fingerprint,
            host=run.machine["host"],
            versions=run.versions,
            library=measured.library,
            library_bytes=build.library_bytes,
            kernels=build.kernels,
            compile_seconds=build.compile_seconds,
            peak_memory=build.peak_memory,
            samples=measured.samples[:_MAX_SAMPLES],
            run_memory=measured.run_memory,
        )
        fields = msgspec.to_builtins(baseline).items()
        lines = [f'  "{name}": {json.dumps(value, ensure_ascii=False)}' for name, value in fields]
        files.write_file(self.path(*place), "{\n" + ",\n".join(lines) + "\n}\n")

    def keep_build(self, library: Path) -> None:
        kept = files.ignored_folder(self._builds) / f"{files.file_digest(library)}.so"
        files.copy_file(library, kept)

    def take_from(self, other: "Baselines", run: Run) -> int:
        """Copy the baselines and builds that `run` recorded in `other`.

        Its other ones may be stale.
        """
        taken = 0
        for result in run.cases:
            if result.measurement is None:
                continue
            place = (result.device, result.id, result.model_key)
            theirs = other.read(*place)
            if theirs is None or theirs.run != run.id:
                continue
            if library := other.build(theirs):
                self.keep_build(library)
            self.read(*place)  # raises if it is unreadable, so that it is not overwritten
            files.copy_file(other.path(*place), self.path(*place))
            taken += 1
        return taken

    def build(self, baseline: Baseline) -> Path | None:
        """The baseline's library, or None if it is missing or damaged."""
        path = self._builds / f"{files.file_name(baseline.library)}.so"
        if not path.is_file() or files.sha256_of(path) != baseline.library:
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        return path

    def drop_unused_builds(self) -> None:
        text = b"".join(path.read_bytes() for path in self._results.glob("baselines/*/*.json"))
        for path in self._builds.glob("*.so"):
            if (
                path.stem.encode() not in text
                and path.stat().st_mtime < time.time() - _UNUSED_SECONDS
            ):
                path.unlink(missing_ok=True)
