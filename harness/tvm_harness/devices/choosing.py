"""Chooses the devices of a run, from the options, the settings and TVM's environment variables."""

import os
import re
from collections.abc import Mapping, Sequence

import msgspec
from msgspec.structs import replace

from tvm_harness.core.device import EMULATED_GPUS, LOCAL, SELF_HOSTED, DeviceSpec
from tvm_harness.core.errors import UsageError
from tvm_harness.core.record import Record
from tvm_harness.core.units import slug
from tvm_harness.wire.words import nearest

_TRACKER_PORT, _SERVER_PORT = 9190, 9090
_LINUX_ARM = "llvm -mtriple=aarch64-linux-gnu"
_ANDROID = "llvm -mtriple=aarch64-linux-android"
# A phone has no libc++_shared.so of its own.
_NDK = "$TVM_NDK_CC -lm -static-libstdc++"

PRESETS = {
    "local": DeviceSpec(),
    "loopback": DeviceSpec(),
    "qemu-aarch64": DeviceSpec(target=_LINUX_ARM, emulated=True),
    "cuda": DeviceSpec(target="cuda"),
    **dict.fromkeys(EMULATED_GPUS, DeviceSpec(target="cuda", emulated=True)),
    "jetson": DeviceSpec(target="nvidia/jetson-nano", host=_LINUX_ARM),
    "jetson-nano-cpu": DeviceSpec(target=f"{_LINUX_ARM} -mcpu=cortex-a57"),
    "jetson-orin": DeviceSpec(target="nvidia/jetson-orin-nano", host=_LINUX_ARM),
    "raspberry-pi": DeviceSpec(target="raspberry-pi/4b-aarch64"),
    "android": DeviceSpec(target=_ANDROID, cross_compiler=_NDK),
    "android-opencl": DeviceSpec(target="opencl", host=_ANDROID, cross_compiler=_NDK),
    "android-vulkan": DeviceSpec(target="vulkan", host=_ANDROID, cross_compiler=_NDK),
}


class Endpoint(Record, frozen=True):
    """Where a device's RPC is reached: at a tracker, or at its own server."""

    address: tuple[str, int]
    is_tracker: bool


def choose_devices(
    names: Sequence[str], own: Mapping[str, DeviceSpec], given: DeviceSpec
) -> list[DeviceSpec]:
    """`given` has the --rpc options. They override the settings, which override the variables."""
    ambient = _from_environment()
    if not names:
        if not (given.tracker or given.server or ambient.tracker):
            if given.key:
                raise UsageError("--rpc-key needs --rpc-tracker=HOST:PORT or TVM_TRACKER_HOST")
            return [find_device("local", own) if "local" in own else LOCAL]
        spec = _addressed(DeviceSpec(), given, ambient)
        return [replace(spec, name=slug(spec.key or "remote"))]
    chosen = []
    for spec in (find_device(name, own) for name in dict.fromkeys(names)):
        if spec.is_emulated_gpu and (spec.tracker or spec.server):
            raise UsageError(f"device {spec.name}: the emulated GPU takes no tracker or server")
        if spec.name != "local" and spec.preset not in (*SELF_HOSTED, *EMULATED_GPUS):
            spec = _addressed(spec, given, ambient)
        chosen.append(replace(spec, key=spec.key or spec.name) if spec.tracker else spec)
    return chosen


def find_device(name: str, own: Mapping[str, DeviceSpec]) -> DeviceSpec:
    if name not in own and name not in PRESETS:
        raise UsageError(f"there is no device {name!r}; {nearest(name, [*own, *PRESETS])}")
    if name != slug(name):
        raise UsageError(
            f"the device name {name!r} may hold only letters, digits, '.', '_' and '-'"
        )
    spec = own.get(name, DeviceSpec())
    preset = spec.preset or (name if name in PRESETS and not spec.target else None)
    if preset is None:
        return replace(spec, name=name)
    if preset not in PRESETS:
        raise UsageError(
            f"device {name}: there is no preset {preset!r}; {nearest(preset, PRESETS)}"
        )
    plain = DeviceSpec()
    stated = {k: v for k, v in msgspec.structs.asdict(spec).items() if v != getattr(plain, k)}
    return replace(PRESETS[preset], **stated | {"name": name, "preset": preset})


def parse_address(text: str, default_port: int = _TRACKER_PORT) -> tuple[str, int]:
    match = re.fullmatch(r"\[(.+)\](?::(\d+))?|([^:\s/]+)(?::(\d+))?", text.strip())
    port = int(match[2] or match[4] or default_port) if match else 0
    if match is None or not 0 < port < 2**16:
        raise UsageError(f"{text!r} is not an address; write HOST:PORT")
    return match[1] or match[3], port


def endpoint_of(spec: DeviceSpec) -> Endpoint | None:
    if spec.tracker:
        return Endpoint(parse_address(spec.tracker), is_tracker=True)
    return Endpoint(parse_address(spec.server, _SERVER_PORT), False) if spec.server else None


def _from_environment() -> DeviceSpec:
    host = os.environ.get("TVM_TRACKER_HOST")
    port = os.environ.get("TVM_TRACKER_PORT")
    tracker = f"{host}:{port or _TRACKER_PORT}" if host else None
    return DeviceSpec(tracker=tracker, key=os.environ.get("TVM_TRACKER_KEY"))


def _addressed(spec: DeviceSpec, given: DeviceSpec, ambient: DeviceSpec) -> DeviceSpec:
    source = next((each for each in (given, spec, ambient) if each.tracker or each.server), spec)
    key = given.key or spec.key or (ambient.key if source.tracker else None)
    spec = replace(spec, tracker=source.tracker, server=source.server, key=key)
    endpoint_of(spec)
    return spec
