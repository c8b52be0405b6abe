"""Combines the options with the project's settings."""

import contextlib
from pathlib import Path

import psutil

from tvm_harness.core.errors import UsageError
from tvm_harness.core.model import ModelSpec
from tvm_harness.core.record import Record
from tvm_harness.core.settings import Settings
from tvm_harness.core.units import parse_bytes
from tvm_harness.matrix.levels import check_names
from tvm_harness.matrix.options import Options
from tvm_harness.store.files import shown
from tvm_harness.store.project import Project, stated_settings
from tvm_harness.wire.build_spec import Importer, module_file
from tvm_harness.workers.capacity import cases_at_once
from tvm_harness.workers.worker import Limits


class Config(Record, frozen=True):
    project: Project
    options: Options
    results: Path
    seed: int
    limits: Limits
    cache_bytes: int
    # How many cases a command runs in parallel.
    at_once: int

    def importer_of(self, spec: ModelSpec) -> Importer | None:
        """A manifest's function is looked for beside the manifest, and then in the project."""
        own = spec.manifest.importer
        stated = self.project.settings.importer if own is None else own
        if not isinstance(stated, str):
            return Importer(stated) if stated else None
        beside = (spec.home or spec.path.parent).absolute()
        is_beside = own is not None and (beside / module_file(stated)).is_file()
        return Importer(function=stated, root=beside if is_beside else self.project.root)


def results_folder(root: Path, options: Options) -> Path:
    """Where a run is stored. This works even if another setting is invalid."""
    if options.results:
        return Path(options.results).expanduser().absolute()
    with contextlib.suppress(UsageError):
        if isinstance(stated := stated_settings(root).get("results"), str):
            return root / stated
    return root / Settings().results


def configure(project: Project, options: Options) -> Config:
    settings = project.settings
    try:
        check_names(settings.pipelines, settings.precisions)
    except UsageError as error:
        raise UsageError(f"{shown(project.root / 'pyproject.toml')}: {error}") from None
    stated = options.memory_limit or settings.memory_limit
    memory = parse_bytes(stated, "memory-limit") if stated else psutil.virtual_memory().total // 2
    return Config(
        project,
        options,
        results_folder(project.root, options),
        seed=settings.input_seed if options.input_seed is None else options.input_seed,
        limits=Limits(options.case_timeout or settings.case_timeout, memory),
        cache_bytes=parse_bytes(settings.cache_size, "cache-size"),
        at_once=options.jobs or cases_at_once(),
    )
