"""The requested models, devices, targets and levels, from which each suite takes its cases."""

import os
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from tvm_harness.core.case import Case, Level, Pass, Sizes, Target
from tvm_harness.core.conformance import PREFIX
from tvm_harness.core.device import LOCAL, DeviceSpec
from tvm_harness.core.errors import UsageError
from tvm_harness.core.model import ModelSpec
from tvm_harness.core.record import Record
from tvm_harness.core.settings import Settings
from tvm_harness.core.units import slug
from tvm_harness.devices.choosing import choose_devices, find_device
from tvm_harness.inputs.sizes import parse_dims, parse_sizes
from tvm_harness.matrix.config import Config
from tvm_harness.matrix.levels import find_level, with_database
from tvm_harness.matrix.sharding import parse_shard
from tvm_harness.matrix.target_syntax import parse_target, split_targets
from tvm_harness.store.files import shown
from tvm_harness.store.project import shipped_project
from tvm_harness.store.tuning_folders import default_folder
from tvm_harness.wire.build_spec import APPLY_DATABASE
from tvm_harness.wire.words import nearest
from tvm_harness.workers.reference.operator_tests import operator_tests
from tvm_harness.zoo.catalogue import list_models, select_models

Place = tuple[DeviceSpec, Target]
THIS_CPU: Place = (LOCAL, parse_target("llvm"))


class Selection(Record, frozen=True):
    """A suite has a case for each combination of these."""

    models: Sequence[ModelSpec]
    places: Sequence[Place]
    levels: Sequence[Level]


class Matrix:
    def __init__(self, config: Config, suites: Collection[str]) -> None:
        """Raises if an option is invalid, or if `--model` names something that does not exist."""
        self._config, self._suites = config, suites
        self._project, self.options = config.project, config.options
        options, settings = config.options, config.project.settings
        if options.shard:
            parse_shard(options.shard)
        self._sizes = parse_sizes(options.dim, options.shape)
        self._size_sets = [parse_dims([text], "--sizes") if text else {} for text in options.sizes]
        if options.rpc_tracker and options.rpc_server:
            raise UsageError("give --rpc-tracker or --rpc-server, not both")
        given = DeviceSpec(
            tracker=options.rpc_tracker, key=options.rpc_key, server=options.rpc_server
        )
        self.devices = choose_devices(_split(options.device), settings.devices, given)
        self._targets = [parse_target(t) for text in options.target for t in split_targets(text)]
        self.levels = self.find_levels(_split(options.opt_level) or settings.opt_levels)
        self.places = self._places_of()
        self._named = self._find_named() if options.model else None

    def selection(self, suite: str) -> Selection:
        """The default selection, for a suite that has no rules of its own."""
        return Selection(self.models(suite), self.places, self.levels)

    def models(self, suite: str, tag: str | None = None) -> list[ModelSpec]:
        """The named models, or else those with the tag, or else the default models."""
        if self._named is not None:
            return [spec for spec in self._named if spec.test is None]
        if tag is not None:
            return [spec for spec in self._zoo if tag in spec.manifest.tags]
        if self.options.nightly:
            return self._zoo
        return [
            spec
            for spec in self._zoo
            if "nightly" not in spec.manifest.tags
            and (spec.manifest.suites is None or suite in spec.manifest.suites)
        ]

    def operator_tests(self) -> list[ModelSpec]:
        if self._named is not None:
            return [spec for spec in self._named if spec.test is not None]
        return operator_tests(self._project.cache_folder)

    def places_over_rpc(self) -> list[Place]:
        """The devices to reach over RPC. This machine is reached through loopback."""
        return self._places_of(over_rpc=True)

    def find_levels(self, names: Iterable[str | int]) -> list[Level]:
        levels = (find_level(str(name), self._project.settings.pipelines) for name in names)
        return list({level.name: level for level in levels}.values())

    def cases(self, selection: Selection, extra_levels: Iterable[str | int] = ()) -> list[Case]:
        extra = [] if self.options.opt_level else self.find_levels(extra_levels)
        levels = {level.name: level for level in (*selection.levels, *extra)}.values()
        cases = []
        for spec in selection.models:
            prepare = self.options.prepare or spec.manifest.prepare
            cells = [
                self._with_database(Case(spec, target, level, sizes, prepare, device))
                for sizes in self._sizes_of(spec)
                for device, target in selection.places
                for level in levels
            ]
            # One message is enough for a manifest that cannot be read.
            cases += cells[:1] if spec.problem else cells
        return cases

    def _sizes_of(self, spec: ModelSpec) -> list[Sizes]:
        """`--sizes` replaces a manifest's sets of sizes.

        `--dim` and `--shape` apply to every set.
        """
        sets = self._size_sets or spec.manifest.sizes or [{}]
        merged = (replace(self._sizes, dims=dims | self._sizes.dims) for dims in sets)
        return list({sizes.label: sizes for sizes in merged}.values())

    @cached_property
    def _zoo(self) -> list[ModelSpec]:
        folders = self._project.model_folders
        is_stated = self._project.settings.models != Settings().models
        for folder in folders:
            if not is_stated or folder.is_dir():
                continue
            beside = nearest(folder.name, (p.name for p in folder.parent.glob("*") if p.is_dir()))
            settings = shown(self._project.root / "pyproject.toml")
            raise UsageError(
                f"{settings}: `models` names {shown(folder)}, which is no folder; {beside}"
            )
        if not any(folder.is_dir() for folder in folders) and self.options.model:
            folders = [shipped_project() / "models"]
        return [self._checked(spec) for spec in list_models(folders)]

    def _find_named(self) -> list[ModelSpec]:
        words, root = (
            [w for text in self.options.model for w in self._words(text)],
            self._project.root,
        )
        tests = [w for w in words if w.startswith(PREFIX) and not Path(w).exists()]
        models = select_models(self._zoo, [w for w in words if w not in tests], root)
        known_tests = operator_tests(self._project.cache_folder) if tests else []
        return [*map(self._checked, models), *select_models(known_tests, tests, root)]

    def _words(self, text: str) -> list[str]:
        # A name may contain a comma. Path.exists is avoided because it raises on a long list.
        is_one = os.path.exists(text) or any(spec.name == text for spec in self._zoo)  # noqa: PTH110
        return [text] if is_one else _split([text]) or [text]

    def _checked(self, spec: ModelSpec) -> ModelSpec:
        """If a manifest misspells a suite, every suite takes the model, so that the error is
        reported.
        """
        for name in spec.manifest.suites or ():
            if name not in self._suites:
                problem = (
                    f"{shown(spec.path)}: there is no suite {name!r}; {nearest(name, self._suites)}"
                )
                return replace(spec, manifest=replace(spec.manifest, suites=None), problem=problem)
        return spec

    def _places_of(self, over_rpc: bool = False) -> list[Place]:
        """Each device with each of its targets."""
        places = {}
        for device in self.devices:
            own = [device.target] if device.target else self._project.settings.targets
            if over_rpc and device.is_local:
                twin = "emulated-cuda-loopback" if device.is_emulated_gpu else "loopback"
                device = find_device(twin, self._project.settings.devices)
            for target in self._targets or map(parse_target, own):
                # A device's name already implies its default target.
                is_own = device.target is not None and not self._targets
                label = _short_label(target) if is_own else target.label
                places[device.name, label] = (device, replace(target, label=label))
        return list(places.values())

    def _with_database(self, case: Case) -> Case:
        if Pass(APPLY_DATABASE) not in case.level.passes:
            return case
        own, results = case.model.manifest.tuning.database, self._config.results
        folder = case.model.path.parent / own if own else default_folder(results, case)
        if not own and case.device.preset == "loopback" and not folder.exists():
            folder = default_folder(results, replace(case, device=LOCAL))  # it is the same CPU
        folder = Path(self.options.tuning_db or folder).absolute()
        return replace(case, level=with_database(case.level, folder))


def _short_label(target: Target) -> str:
    config = target.config
    name = config if isinstance(config, str) else str(config.get("kind", config.get("tag")))
    return slug(name.rpartition("/")[2])


def _split(texts: Iterable[str]) -> list[str]:
    return [word.strip() for text in texts for word in text.split(",") if word.strip()]
