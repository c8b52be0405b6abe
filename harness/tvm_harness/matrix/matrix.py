"""The requested models, devices, targets and levels, from which each suite takes its cases."""

import contextlib
import copy
import os
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from tvm_harness.core.case import Case, Level, Sizes, Target
from tvm_harness.core.conformance import PREFIX
from tvm_harness.core.device import LOCAL, DeviceSpec
from tvm_harness.core.errors import UsageError
from tvm_harness.core.model import Manifest, ModelSpec
from tvm_harness.core.record import Record, to_json
from tvm_harness.core.settings import DEFAULT_LEVELS, DEFAULT_TARGETS
from tvm_harness.core.tuning_records import SAMPLED_LEVEL
from tvm_harness.core.units import slug
from tvm_harness.devices.choosing import choose_devices, find_device
from tvm_harness.inputs.sizes import parse_dims, parse_sizes
from tvm_harness.matrix.config import Config
from tvm_harness.matrix.levels import find_level, with_database
from tvm_harness.matrix.options import split_words
from tvm_harness.matrix.sharding import parse_shard
from tvm_harness.matrix.target_syntax import parse_target, split_targets
from tvm_harness.store.files import shown
from tvm_harness.store.known_defects import KnownDefects
from tvm_harness.store.project import shipped_project
from tvm_harness.store.tuning_folders import default_folder, read_info
from tvm_harness.wire.build_spec import APPLY_DATABASE, PassCall
from tvm_harness.wire.words import nearest
from tvm_harness.workers.reference.operator_tests import operator_tests
from tvm_harness.zoo.catalogue import defect_model, list_models, select_models

_MAX_THREADS = 1024
Place = tuple[DeviceSpec, Target]
THIS_CPU: Place = (LOCAL, parse_target("llvm"))


class Selection(Record, frozen=True):
    """A suite has a case for each combination of these."""

    models: Sequence[ModelSpec]
    places: Sequence[Place]
    levels: Sequence[Level]
    # Levels that the suite adds by itself.
    implicit_levels: Sequence[Level] = ()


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
        if options.update_baseline and options.compile_only:
            raise UsageError("--update-baseline needs timings, so drop --compile-only")
        given = DeviceSpec(
            tracker=options.rpc_tracker, key=options.rpc_key, server=options.rpc_server
        )
        self.devices = choose_devices(split_words(options.device), settings.devices, given)
        self._targets = [parse_target(t) for text in options.target for t in split_targets(text)]
        self._threads = [_thread_count(word) for word in split_words(options.threads)]
        # What the models of this matrix state for themselves. See `parts`.
        self.own = Manifest()
        self._is_part = False
        self.operators = split_words(options.operator)
        # A known defect may bring a pipeline of its own.
        self._pipelines = dict(settings.pipelines)
        self._named = self._find_named() if options.model else None
        levels = DEFAULT_LEVELS if settings.opt_levels is None else settings.opt_levels
        self.levels = self.find_levels(split_words(options.opt_level) or levels)
        self.places = self._places_of()

    def parts(self) -> list["Matrix"]:
        """One matrix for each group of models whose manifests state the same levels and targets."""
        specs = self._zoo if self._named is None else self._named
        manifests = [Manifest(), *(spec.manifest for spec in specs)]
        parts = []
        for own in {self._choices_of(manifest): manifest for manifest in manifests}.values():
            parts.append(part := copy.copy(self))
            part.own, part._is_part = own, True
            if own.opt_levels and not self.options.opt_level:
                part.levels = self.find_levels(own.opt_levels)
            part.places = part._places_of()
        return parts

    @property
    def has_stated_levels(self) -> bool:
        """Whether the options or the manifests say exactly which levels to run."""
        return bool(self.options.opt_level or self.own.opt_levels)

    def selection(self, suite: str) -> Selection:
        """The default selection, for a suite that has no rules of its own."""
        return Selection(self.models(suite), self.places, self.levels)

    def models(self, suite: str, tag: str | None = None) -> list[ModelSpec]:
        """The named models, or else those with the tag, or else the default models."""
        return self._of_this_part(self._all_models(suite, tag))

    def _all_models(self, suite: str, tag: str | None) -> list[ModelSpec]:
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
            return self._of_this_part(spec for spec in self._named if spec.test is not None)
        return self._of_this_part(operator_tests(self._project.cache_folder))

    def _of_this_part(self, specs: Iterable[ModelSpec]) -> list[ModelSpec]:
        mine = self._choices_of(self.own)
        return [s for s in specs if not self._is_part or self._choices_of(s.manifest) == mine]

    def _choices_of(self, manifest: Manifest) -> bytes:
        return to_json((manifest.opt_levels, manifest.targets))

    def places_over_rpc(self) -> list[Place]:
        """The devices to reach over RPC. This machine is reached through loopback."""
        return self._places_of(over_rpc=True)

    def find_levels(self, names: Iterable[str | int]) -> list[Level]:
        levels = (find_level(str(name), self._pipelines) for name in names)
        return list({level.name: level for level in levels}.values())

    def cases(self, selection: Selection, extra_levels: Iterable[str | int] = ()) -> list[Case]:
        extra = [] if self.has_stated_levels else self.find_levels(extra_levels)
        asked = {level.name: level for level in (*selection.levels, *extra)}
        levels = (asked | {level.name: level for level in selection.implicit_levels}).values()
        cases = []
        for spec in selection.models:
            prepare = self.options.prepare or spec.manifest.prepare
            cells = [
                self.with_database(
                    Case(spec, target, level, sizes, prepare, device, level.name not in asked)
                )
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
        is_stated = self._project.settings.models is not None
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
        words = [w for text in self.options.model for w in self._words(text)]
        root = self._project.root
        tests = [w for w in words if w.startswith(PREFIX) and not Path(w).exists()]
        defects = {w: spec for w in words if w not in tests and (spec := self._known_defect(w))}
        models = select_models(self._zoo, [w for w in words if w not in (*tests, *defects)], root)
        models += defects.values()
        known_tests = operator_tests(self._project.cache_folder) if tests else []
        return [*map(self._checked, models), *select_models(known_tests, tests, root)]

    def _known_defect(self, name: str) -> ModelSpec | None:
        """The zoo comes first, and the project's defects before the shipped ones."""
        if any(name == spec.name or name in spec.manifest.tags for spec in self._zoo):
            return None
        for results in (self._config.results, shipped_project() / "results"):
            known = KnownDefects(results)
            if "/" not in name and known.may_have(name) and (defect := known.named(name)):
                self._pipelines |= {name: defect.passes} if defect.passes else {}
                return defect_model(defect, known.model_of(defect))
        return None

    def _words(self, text: str) -> list[str]:
        # A name may contain a comma. Path.exists is avoided because it raises on a long list.
        is_one = os.path.exists(text) or any(spec.name == text for spec in self._zoo)  # noqa: PTH110
        return [text] if is_one else split_words([text]) or [text]

    def _checked(self, spec: ModelSpec) -> ModelSpec:
        """If a manifest misspells a name, every suite takes the model and reports the error."""
        manifest = spec.manifest
        try:
            for name in manifest.suites or ():
                if name not in self._suites:
                    raise UsageError(f"there is no suite {name!r}; {nearest(name, self._suites)}")
            self.find_levels(manifest.opt_levels or ())
            for target in manifest.targets or ():
                parse_target(target)
        except UsageError as error:
            manifest = replace(manifest, suites=None, opt_levels=None, targets=None)
            return replace(spec, manifest=manifest, problem=f"{shown(spec.path)}: {error}")
        return spec

    def _places_of(self, over_rpc: bool = False) -> list[Place]:
        """Each device with each of its targets."""
        places = {}
        for device in self.devices:
            stated = self.own.targets or self._project.settings.targets
            usual = DEFAULT_TARGETS if stated is None else stated
            own = [device.target] if device.target else usual
            if over_rpc and device.is_local:
                twin = "emulated-cuda-loopback" if device.is_emulated_gpu else "loopback"
                device = find_device(twin, self._project.settings.devices)
            for target in self._targets or map(parse_target, own):
                # A device's name already implies its default target.
                is_own = device.target is not None and not self._targets
                label = _short_label(target) if is_own else target.label
                # The threads are part of the label, so each number has its own cases and baselines.
                variants: dict[str, int | None] = {
                    f"{label}-{count}t": count for count in self._threads
                }
                for name, count in (variants or {label: device.threads}).items():
                    place = (replace(device, threads=count), replace(target, label=name))
                    places[device.name, name] = place
        return list(places.values())

    def with_database(self, case: Case) -> Case:
        """Give a level that applies tuning records the folder of this case's records."""
        if PassCall(APPLY_DATABASE) not in case.level.passes:
            return case
        own, results = case.model.manifest.tuning.database, self._config.results
        folder = case.model.path.parent / own if own else default_folder(results, case)
        if not own and case.device.preset == "loopback" and not folder.exists():
            folder = default_folder(results, replace(case, device=LOCAL))  # it is the same CPU
        folder = Path(self.options.tuning_db or folder).absolute()
        tuned_from = SAMPLED_LEVEL
        with contextlib.suppress(UsageError):  # the case itself reports a damaged folder
            if info := read_info(folder):
                tuned_from = find_level(info.level, {}).name
        return replace(case, level=with_database(case.level, folder, tuned_from))


def _short_label(target: Target) -> str:
    config = target.config
    name = config if isinstance(config, str) else str(config.get("kind", config.get("tag")))
    return slug(name.rpartition("/")[2])


def _thread_count(word: str) -> int:
    if not word.isdecimal() or not 1 <= int(word) <= _MAX_THREADS:
        raise UsageError(f"--threads: {word!r} is not a whole number from 1 to {_MAX_THREADS}")
    return int(word)
