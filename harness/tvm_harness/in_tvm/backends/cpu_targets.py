"""Reads and validates the part of a target that describes a CPU."""

import json
import re
from typing import Any

from tvm.target import Target, codegen

from tvm_harness.wire.cpu_features import CPU_FEATURES
from tvm_harness.wire.words import nearest
from tvm_harness.wire.worker_errors import Cause, JobError


def is_cpu(target: Target) -> bool:
    return bool(target.kind.name == "llvm")


def cpu_of(target: Target) -> Target:
    return target if is_cpu(target) else target.host


def triple_of(cpu: Target) -> str:
    return str(cpu.attrs.get("mtriple", codegen.llvm_get_system_triple()))


def optional_features_of(cpu: Target) -> tuple[str, ...]:
    optional = CPU_FEATURES.get(_family(triple_of(cpu)), ()) if is_cpu(cpu) else ()
    return tuple(name for name in optional if codegen.target_has_features(name, cpu))


def is_generic(target: Target) -> bool:
    return is_cpu(target) and "mcpu" not in target.attrs


def with_host(target: Target, stated: dict[str, Any], host: dict[str, Any] | None) -> Target:
    """`stated` has what the user wrote, and `host` is the device's."""
    if host is None:
        return target if is_cpu(target) or target.host else Target(target, host="llvm")
    # On a device that has a `host`, a plain CPU target means that host.
    if is_cpu(target) and "mtriple" not in str(stated):
        return Target(host | stated)
    return Target(config_of(target) | {"host": host})


def config_of(target: Target) -> dict[str, Any]:
    """The target as JSON, without the derived features that TVM does not accept as input."""

    def strip(config: dict[str, Any]) -> dict[str, Any]:
        kept = {k: v for k, v in config.items() if not k.startswith("feature.") and k != "tag"}
        return {k: strip(v) if isinstance(v, dict) else v for k, v in kept.items()}

    return strip(json.loads(str(target)))


def check_cpu(target: Target) -> None:
    """LLVM only logs an unknown CPU, and then builds generic code."""
    if not is_cpu(target):
        return
    triple = triple_of(target)
    # Asking LLVM about an architecture that it does not know segfaults.
    families = {_family(str(name)) for name in codegen.llvm_get_targets()}
    if _family(triple) not in families:
        cause = f"this TVM's LLVM cannot generate code for {triple!r}"
        raise JobError(Cause.BAD_INPUT, f"{cause}; {nearest(triple.split('-')[0], families)}")
    architecture = Target({"kind": "llvm", "mtriple": triple})
    known = list(map(str, codegen.llvm_get_cpu_archlist(architecture)))
    name = str(target.attrs.get("mcpu", ""))
    if name and name not in known and not codegen.llvm_is_valid_cpu(name, triple):
        advice = nearest(name, known)
        if name == "native":
            advice = f"this machine's is {codegen.llvm_get_system_cpu()!r}; or use --target=native"
        raise JobError(Cause.BAD_INPUT, f"{triple} has no CPU {name!r}; {advice}")


def _family(triple: str) -> str:
    name = re.sub(r"^(x86-64|amd64)", "x86_64", triple).split("-")[0]
    return re.sub(r"^(arm|thumb)v\d.*", r"\1", re.sub(r"^i[3-6]86$", "x86", name))
