"""A model's manifest, and the description of its file."""

import math
import re
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta
from msgspec.structs import replace

from tvm_harness.core.conformance import OperatorTest
from tvm_harness.core.device import Share
from tvm_harness.core.record import Record, TomlRecord

MODEL_SUFFIXES = (".onnx", ".onnxtxt")
MAX_COMBINATIONS = 10_000
MAX_SIZE_SETS = 100
# What `--prepare` can do to a model before TVM imports it, least intrusive first.
PREPARE_MODES = ("inline", "repair", "bind", "fold")
INLINING_MODES = ("inline", "repair", "fold")
BINDING_MODES = ("bind", "fold")
Size = Annotated[int, Meta(ge=0)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
# A user's `module:function`, or a table of `from_onnx`'s options.
ImporterSetting = str | dict[str, Any]


def check_importer(importer: ImporterSetting | None) -> None:
    if isinstance(importer, str) and not re.fullmatch(r"[^:]+:\w+", importer):
        raise ValueError('write `importer` as "module:function", or as a table of options')


class Source(TomlRecord, frozen=True):
    file: str | None = None
    url: str | None = None
    huggingface: str | None = None
    revision: str | None = None
    data_files: tuple[str, ...] = ()
    sha256: Annotated[str, Meta(pattern="^[0-9a-fA-F]{64}$")] | None = None
    builder: str | None = None
    arguments: dict[str, Any] = {}
    each: dict[str, list[str | int]] = {}

    def __post_init__(self) -> None:
        for name, values in self.each.items():
            if not values:
                raise ValueError(f"`each.{name}` is empty, so there would be no model")
        if (count := math.prod(map(len, self.each.values()))) > MAX_COMBINATIONS:
            raise ValueError(
                f"`each` has {count:,} combinations; the limit is {MAX_COMBINATIONS:,}"
            )
        if self.url and (self.huggingface or self.file):
            raise ValueError("`url` cannot be combined with `file` or `huggingface`")
        if self.huggingface and not self.file:
            raise ValueError("`huggingface` needs `file`, the path inside the repository")
        if self.builder and ":" not in self.builder:
            raise ValueError("write `builder` as FILE.py:FUNCTION")
        if (self.arguments or self.each) and not self.builder:
            raise ValueError("`arguments` and `each` need a `builder`")

    @property
    def is_download(self) -> bool:
        return bool(self.url or self.huggingface)


class InputRule(TomlRecord, frozen=True):
    shape: tuple[Size, ...] | None = None
    range: tuple[float, float] | None = None
    values: Any = None
    file: Annotated[str, Meta(min_length=1)] | None = None

    def __post_init__(self) -> None:
        if sum(part is not None for part in (self.range, self.values, self.file)) > 1:
            raise ValueError("give only one of `range`, `values` and `file`")
        if self.range and not math.isfinite(self.range[1] - self.range[0]):
            raise ValueError("`range` needs two finite ends, since values are drawn between them")
        if self.range and not self.range[0] <= self.range[1]:
            raise ValueError("write `range` as [lowest, highest]")


class OutputRule(TomlRecord, frozen=True):
    tolerance: Annotated[float, Meta(ge=0, le=1e6)]


class Comparator(TomlRecord, frozen=True):
    """Outputs that are compared together, because their order or their tie-breaking may vary."""

    kind: Literal["top-k", "detections", "unordered"]
    outputs: Annotated[tuple[str, ...], Meta(min_length=1)]
    scores: str | None = None
    axis: int | None = None

    def __post_init__(self) -> None:
        if self.scores is not None and self.scores not in self.outputs:
            raise ValueError("`scores` must be one of `outputs`")


class LatencyRule(TomlRecord, frozen=True):
    threshold: Share | None = None
    devices: dict[str, Share] = {}


class TuningRule(TomlRecord, frozen=True):
    database: str | None = None
    min_share: Fraction = 0.0


class Manifest(TomlRecord, frozen=True):
    format: int = 1
    description: str = ""
    licence: str = ""
    tags: tuple[str, ...] = ()
    suites: tuple[str, ...] | None = None
    prepare: Literal["inline", "repair", "bind", "fold"] | None = None
    # These replace the project's settings of the same names, for this model.
    opt_levels: Annotated[tuple[int | str, ...], Meta(min_length=1)] | None = None
    targets: Annotated[tuple[str | dict[str, Any], ...], Meta(min_length=1)] | None = None
    importer: ImporterSetting | None = None
    source: Source = Source()
    dims: dict[str, Size] = {}
    # Each set of sizes is a separate case.
    sizes: Annotated[tuple[dict[str, Size], ...], Meta(max_length=MAX_SIZE_SETS)] = ()
    inputs: dict[str, InputRule] = {}
    outputs: dict[str, OutputRule] = {}
    comparators: tuple[Comparator, ...] = ()
    latency: LatencyRule = LatencyRule()
    tuning: TuningRule = TuningRule()

    def __post_init__(self) -> None:
        check_importer(self.importer)


class ModelSpec(Record, frozen=True):
    """A model that can be selected. Creating one does not read the model file."""

    name: str
    # The manifest, or the model file where there is none.
    path: Path
    # Its name in expectations and baselines. A file outside the zoo is identified by its path, so
    # that it does not inherit the results of a zoo model with the same name.
    key: str
    manifest: Manifest = Manifest()
    # Why the model cannot be used, if its manifest is already known to be wrong.
    problem: str | None = None
    test: OperatorTest | None = None
    # For a part of a model: the folder of that model's manifest, which may hold its importer.
    home: Path | None = None
    # False leaves out the input sets that are stored beside it, so that any sizes can be tried.
    has_input_sets: bool = True

    def part_in(self, path: Path, manifest: Manifest = Manifest()) -> "ModelSpec":  # noqa: B008
        """A model that was cut from this one, and is imported in the same way."""
        own = replace(manifest, source=Source(file=path.name), importer=self.manifest.importer)
        return ModelSpec(path.stem, path, path.stem, own, home=self.home or self.path.parent)


class InputInfo(Record, frozen=True):
    name: str
    dtype: str
    # A string is a symbolic size. None is an unknown rank.
    dims: tuple[int | str, ...] | None
    kind: Literal["tensor", "sequence", "optional"] = "tensor"


class ModelInfo(Record, frozen=True):
    inputs: tuple[InputInfo, ...]
    outputs: tuple[str, ...]
    operators: tuple[str, ...]
    external_files: tuple[str, ...]
    # The narrowest float type in which the graph computes.
    precision: str
    # The inputs that have an initializer as their default, and the model's own functions.
    defaults: tuple[str, ...] = ()
    functions: tuple[str, ...] = ()
    # Whether each node comes after those that it reads, as ONNX and TVM's importer require.
    is_sorted: bool = True
