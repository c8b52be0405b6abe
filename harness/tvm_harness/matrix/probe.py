"""The tiny case that is used to try out a device or a target."""

from pathlib import Path

from tvm_harness.core.case import Case, Target
from tvm_harness.core.device import DeviceSpec
from tvm_harness.matrix.levels import find_level
from tvm_harness.zoo.catalogue import select_models

_PROBE = Path(__file__).with_name("probe.onnxtxt")


def probe_case(device: DeviceSpec, target: Target) -> Case:
    """A tiny model that any working target gets right."""
    (spec,) = select_models([], [str(_PROBE)], _PROBE.parent)
    return Case(spec, target, find_level("2", {}), device=device)
