"""One case: a combination of model, device, target and level."""

from typing import Any

from tvm_harness.core.device import EMULATED_GPUS, LOCAL, DeviceSpec
from tvm_harness.core.model import ModelSpec
from tvm_harness.core.record import Record, TomlRecord
from tvm_harness.core.units import slug
from tvm_harness.wire.backends import CPU, CUDA
from tvm_harness.wire.build_spec import APPLY_DATABASE, SCHEDULE_KERNELS, PassCall

NATIVE = "native"


class Target(Record, frozen=True):
    """A target as the user gave it. Only TVM can say whether it is valid."""

    text: str
    label: str
    config: str | dict[str, Any]
    # The options of TVM's old syntax that mean nothing to Relax.
    dropped: tuple[str, ...] = ()

    @property
    def is_native(self) -> bool:
        """Whether it stands for `llvm` with the CPU of the case's device."""
        return (self.config if isinstance(self.config, str) else self.config.get("kind")) == NATIVE


class PassSetting(TomlRecord, frozen=True):
    """A `PassCall` as it is written in the settings and in the file of known defects."""

    name: str
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = {}
    only_with: str | None = None
    cpu_only: bool = False

    @classmethod
    def of(cls, call: PassCall) -> "PassSetting":
        return cls(call.name, call.args, call.kwargs, call.only_with, call.only_on == CPU.kind)

    @property
    def call(self) -> PassCall:
        only_on = CPU.kind if self.cpu_only else None
        return PassCall(self.name, self.args, self.kwargs, self.only_with, only_on)


class Level(Record, frozen=True):
    name: str
    passes: tuple[PassCall, ...]
    # Passes that are also skipped inside a user's function and inside the stock pipeline.
    without: tuple[str, ...] = ()
    # Whether TVM's default pipeline runs unchanged, including its folding and fusion on a GPU.
    is_stock: bool = False
    # The build options that it turns on or off, by name. The others are as the back end has them.
    options: dict[str, bool] = {}

    @property
    def label(self) -> str:
        return level_label(self.name)

    @property
    def short(self) -> int | str:
        """The name as results store it: a number for a numbered level."""
        return int(self.name) if self.name.isdigit() else self.name

    @property
    def applies_database(self) -> bool:
        return any(step.name == APPLY_DATABASE for step in self.passes)

    @property
    def computes_schedules(self) -> bool:
        return any(step.name == SCHEDULE_KERNELS for step in self.passes)

    @property
    def options_off(self) -> list[str]:
        return [name for name, is_on in self.options.items() if not is_on]

    @property
    def database(self) -> str | None:
        """The folder of the tuning records that it applies."""
        steps = (step for step in self.passes if step.name == APPLY_DATABASE and step.args)
        return next((str(step.args[0]) for step in steps), None)

    @property
    def has_functions(self) -> bool:
        return any(":" in step.name for step in self.passes)


class Sizes(Record, frozen=True):
    """Sizes from the command line. Shapes are bound in the build, and dims stay symbolic."""

    dims: dict[str, int] = {}
    shapes: dict[str, tuple[int, ...]] = {}

    @property
    def label(self) -> str:
        dims = [f"{name}={size}" for name, size in sorted(self.dims.items())]
        shapes = [f"{name}={'x'.join(map(str, s))}" for name, s in sorted(self.shapes.items())]
        return ",".join(dims + shapes)


class Case(Record, frozen=True):
    model: ModelSpec
    target: Target
    level: Level
    sizes: Sizes = Sizes()
    prepare: str | None = None
    device: DeviceSpec = LOCAL
    # Whether its suite added this level by itself, so that the project has not asked for it.
    is_implicit: bool = False

    @property
    def id(self) -> str:
        sizes = self.sizes.label and slug(self.sizes.label)
        place = place_of(self.device.name, self.target.label)
        parts = (self.model.name, *place, self.level.label, self.prepare, sizes)
        return "-".join(part for part in parts if part)


def level_label(name: str | int) -> str:
    text = str(name)
    return f"O{text}" if text[:1].isdigit() else text


def place_of(device: str, target: str) -> list[str]:
    """The device and the target for an id, leaving out one that is implied by the other."""
    if device in EMULATED_GPUS and target == CUDA.kind:
        return [device]
    is_implied = device == "local" or f"{target}-".startswith(f"{device}-")
    return [target] if is_implied else [device, target]
