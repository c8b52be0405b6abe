"""Finds the compiler that links for a device."""

import os
import platform
import re
import shlex
import shutil
import subprocess
from functools import cache

from tvm_harness.core.device import DeviceSpec
from tvm_harness.core.errors import InfrastructureError


def machine_of(triple: str) -> str:
    name = triple.split("-")[0]
    return {"arm64": "aarch64", "amd64": "x86_64"}.get(name, re.sub(r"^armv\d.*", "arm", name))


def is_native(triple: str) -> bool:
    return machine_of(triple) == machine_of(platform.machine()) and "android" not in triple


def linker_for(spec: DeviceSpec, triple: str) -> tuple[str, ...]:
    """The linker command, including any options."""
    advice = f"set cross-compiler in [tool.tvm-harness.devices.{spec.name}]"
    if spec.cross_compiler:
        words = [os.path.expandvars(word) for word in shlex.split(spec.cross_compiler)]
        if unset := re.search(r"\$\{?(\w+)", words[0]):
            raise InfrastructureError(
                f"no cross compiler for {triple}: set {unset[1]}, or {advice}"
            )
        choices = [os.path.expanduser(words[0])]  # noqa: PTH111
    elif is_native(triple):
        words, choices = [""], [os.environ.get("CXX", "g++"), "clang++", "c++", "gcc"]
        advice = "install g++"
    else:
        prefix = re.sub(r"-(unknown|none|pc)-linux", "-linux", triple)
        prefix = "-".join([machine_of(triple), *prefix.split("-")[1:]])
        words, choices = [""], [f"{prefix}-g++", f"{prefix}-gcc"]
        advice = f"install Debian's g++-{prefix}, or {advice}"
    found = next(filter(None, map(shutil.which, choices)), None)
    if found is None:
        kind = "compiler" if is_native(triple) and not spec.cross_compiler else "cross compiler"
        raise InfrastructureError(f"the {kind} {choices[0]} for {triple} is missing; {advice}")
    makes = output_of(found, *words[1:], "-dumpmachine")
    if makes and machine_of(makes) != machine_of(triple):
        raise InfrastructureError(
            f"{found} links for {makes}, and the target is {triple}; {advice}"
        )
    return (found, *words[1:])


@cache
def output_of(*command: str) -> str:
    """The output of a tool, or an empty string if the tool is missing."""
    try:
        done = subprocess.run(command, capture_output=True, text=True, check=False, timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout.strip() if done.returncode == 0 else ""
