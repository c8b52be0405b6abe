"""Validates a target. TVM itself accepts several kinds of mistake."""

import re
from collections.abc import Sequence
from typing import Any

import tvm
from tvm.target import Target, codegen

from tvm_harness.in_tvm.backends.cpu_targets import (
    check_cpu,
    config_of,
    cpu_of,
    is_generic,
    optional_features_of,
    triple_of,
    with_host,
)
from tvm_harness.wire import jobs
from tvm_harness.wire.words import nearest
from tvm_harness.wire.worker_errors import Cause, JobError


def resolve(job: jobs.ResolveTarget) -> jobs.ResolvedTarget:
    stated = job.config if isinstance(job.config, dict) else {}
    target = _checked(job.config)
    host = None if job.host is None else config_of(_checked(job.host))
    target = with_host(target, stated, host)
    check_cpu(cpu_of(target))
    target = _without_features(target, job.absent)
    cpu = cpu_of(target)
    is_tag = "tag" in stated or (isinstance(job.config, str) and "/" in job.config)
    return jobs.ResolvedTarget(
        config=config_of(target),
        kind=target.kind.name,
        # Without a GPU to query, TVM defaults to sm_50.
        has_arch=is_tag or "arch" in stated,
        triple=triple_of(cpu),
        libraries=tuple(str(name) for name in target.attrs.get("libs", [])),
        cpu_features=optional_features_of(cpu),
        cpu_config=config_of(cpu),
        is_generic=is_generic(target),
    )


def _without_features(target: Target, names: Sequence[str]) -> Target:
    cpu = cpu_of(target)
    off = [f"-{name}" for name in names if codegen.target_has_features(name, cpu)]
    if not off:
        return target
    return Target(config_of(target) | {"mattr": [*map(str, cpu.attrs.get("mattr", [])), *off]})


def _checked(config: str | dict[str, Any]) -> Target:
    name = config if isinstance(config, str) else str(config.get("kind", config.get("tag")))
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
