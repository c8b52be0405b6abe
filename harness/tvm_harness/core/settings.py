"""The settings under `[tool.tvm-harness]`."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from tvm_harness.core.case import PassSetting
from tvm_harness.core.device import DeviceSpec, Seconds, Share
from tvm_harness.core.model import ImporterSetting, check_importer
from tvm_harness.core.record import TomlRecord

MAX_INPUT_SETS = 100
DEFAULT_MODELS, DEFAULT_TARGETS, DEFAULT_LEVELS = ("models",), ("llvm",), (0, 1, 2, 3)


class LatencySettings(TomlRecord, frozen=True):
    threshold: Share = 0.05
    size_threshold: Share = 0.05
    memory_threshold: Share = 0.05
    kernel_threshold: Share = 0.0
    budget: Seconds = 30


class HuntSettings(TomlRecord, frozen=True):
    seconds: Seconds = 600
    more_passes: bool = False
    # Whether a new defect fails the nightly gate.
    gate: bool = False


class Settings(TomlRecord, frozen=True):
    # These three are None unless they are stated, because some commands have other defaults.
    models: tuple[str, ...] | None = None
    targets: tuple[str | dict[str, Any], ...] | None = None
    opt_levels: tuple[int | str, ...] | None = None
    results: str = "results"
    importer: ImporterSetting | None = None
    pipelines: dict[str, str | tuple[str | PassSetting, ...]] = {}
    precisions: dict[str, Literal["float16", "bfloat16"]] = {}
    devices: dict[str, DeviceSpec] = {}
    latency: LatencySettings = LatencySettings()
    hunt: HuntSettings = HuntSettings()
    peer_python: str | None = None
    case_timeout: Seconds = 600
    memory_limit: str | None = None
    allowance_timeout: Seconds = 60
    input_sets: Annotated[int, Meta(ge=1, le=MAX_INPUT_SETS)] = 3
    input_sets_budget: Annotated[float, Meta(ge=0)] = 10
    input_seed: Annotated[int, Meta(ge=0)] = 0
    cache_dir: str | None = None
    cache_size: str = "20G"

    def __post_init__(self) -> None:
        check_importer(self.importer)
