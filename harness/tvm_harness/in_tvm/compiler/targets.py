"""Validates a target. TVM itself accepts several kinds of mistake."""

import json
import re
from typing import Any

import tvm
from tvm.target import Target, codegen

from tvm_harness.wire import jobs
from tvm_harness.wire.cpu_features import CPU_FEATURES
from tvm_harness.wire.words import nearest
from tvm_harness.wire.worker_errors import Cause, JobError


def resolve(job: jobs.ResolveTarget) -> jobs.ResolvedTarget:
    config, host = job.config, job.host
    stated = config if isinstance(config, dict) else {}
    target = _checked(config)
    if host is not None:
        own = _plain(_checked(host))
        # On a device that has a `host`, a plain CPU target means that host.
        is_bare = target.kind.name == "llvm" and "mtriple" not in str(config)
        target = Target(own | stated if is_bare else _plain(target) | {"host": own})
    elif target.host is None and target.kind.name != "llvm":
        target = Target(target, host="llvm")
    cpu = target if target.kind.name == "llvm" else target.host
    _check_cpu(cpu)
    if off := [f"-{name}" for name in job.absent if codegen.target_has_features(name, cpu)]:
        target = Target(_plain(target) | {"mattr": [*map(str, cpu.attrs.get("mattr", [])), *off]})
    is_tag = "tag" in stated or (isinstance(config, str) and "/" in config)
    cpu = target if target.kind.name == "llvm" else target.host
    triple = str(cpu.attrs.get("mtriple", codegen.llvm_get_system_triple()))
    optional = CPU_FEATURES.get(_family(triple), ()) if cpu.kind.name == "llvm" else ()
    return jobs.ResolvedTarget(
        config=_plain(target),
        kind=target.kind.name,
        is_gpu="gpu" in target.keys,
        # Without a GPU to query, TVM defaults to sm_50.
        has_arch=is_tag or "arch" in stated,
        triple=triple,
        libraries=tuple(str(name) for name in target.attrs.get("libs", [])),
        cpu_features=tuple(name for name in optional if codegen.target_has_features(name, cpu)),
    )


def _plain(target: Any) -> dict[str, Any]:
    """The target as JSON, without the derived features that TVM does not accept as input."""

    def strip(config: dict[str, Any]) -> dict[str, Any]:
        kept = {k: v for k, v in config.items() if not k.startswith("feature.") and k != "tag"}
        return {k: strip(v) if isinstance(v, dict) else v for k, v in kept.items()}

    return strip(json.loads(str(target)))


def _checked(config: Any) -> Any:
    name = config if isinstance(config, str) else config.get("kind", config.get("tag"))
    known = [*map(str, Target.list_kinds()), *map(str, tvm.target.list_tags())]
    if name not in known:
        raise JobError(Cause.BAD_INPUT, f"there is no target {name!r}; {nearest(name, known)}")
    try:
        return Target(config)
    except (ValueError, TypeError, RuntimeError) as error:
        text = str(error).strip().splitlines()[0]
    if unknown := re.search(r"Unknown config option '(.*?)'\. Known options:(.*)", text):
        options = re.findall(r"'(.*?)'", unknown[2])
        text = f"{name} has no option {unknown[1]!r}; {nearest(unknown[1], options)}"
    raise JobError(Cause.BAD_INPUT, text)


def _check_cpu(target: Any) -> None:
    """LLVM only logs an unknown CPU, and then builds generic code."""
    if target.kind.name != "llvm":
        return
    triple = str(target.attrs.get("mtriple", codegen.llvm_get_system_triple()))
    # Asking LLVM about an architecture that it does not know segfaults.
    families = {_family(str(name)) for name in codegen.llvm_get_targets()}
    if _family(triple) not in families:
        cause = f"this TVM's LLVM cannot generate code for {triple!r}"
        raise JobError(Cause.BAD_INPUT, f"{cause}; {nearest(triple.split('-')[0], families)}")
    known = list(
        map(str, codegen.llvm_get_cpu_archlist(Target({"kind": "llvm", "mtriple": triple})))
    )
    name = str(target.attrs.get("mcpu", ""))
    if name and name not in known and not codegen.llvm_is_valid_cpu(name, triple):
        advice = nearest(name, known)
        if name == "native":
            advice = f"this machine's is {codegen.llvm_get_system_cpu()!r}; or use --target=native"
        raise JobError(Cause.BAD_INPUT, f"{triple} has no CPU {name!r}; {advice}")


def _family(triple: str) -> str:
    name = re.sub(r"^(x86-64|amd64)", "x86_64", triple).split("-")[0]
    return re.sub(r"^(arm|thumb)v\d.*", r"\1", re.sub(r"^i[3-6]86$", "x86", name))
