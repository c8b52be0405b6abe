"""Finds how much of this machine a process may use, and keeps TVM's threads within that."""

import math
import os
import platform
from collections.abc import Iterator
from pathlib import Path

from tvm_harness.wire.runs import THREADS_VARIABLE

_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def usable_cores() -> int:
    """Those of the process's affinity, as far as a container's quota allows."""
    cores = len(os.sched_getaffinity(0))
    for folder in cgroup_folders("cpu"):
        limit = cgroup_numbers(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(limit) == 2 and limit[0] > 0:
            cores = min(cores, math.ceil(limit[0] / limit[1]))
    return cores


def keep_tvm_within_limits() -> None:
    """Call this before the first parallel kernel. A variable that the user has set is kept.

    TVM counts all the machine's cores, and pins its threads to the first ones. Unless it is given
    a number, it counts them again for each parallel kernel, which takes several microseconds.
    """
    total, is_x86 = os.cpu_count() or 1, platform.machine() == "x86_64"
    usable, default_of_tvm = usable_cores(), total // 2 if is_x86 else total
    if "OMP_NUM_THREADS" not in os.environ:
        os.environ.setdefault(THREADS_VARIABLE, str(min(usable, max(default_of_tvm, 1))))
    # On Arm, pinning keeps the threads on the big cores.
    if is_x86 or usable < total:
        os.environ.setdefault("TVM_BIND_THREADS", "0")


def cgroup_folders(controller: str) -> Iterator[Path]:
    """The process's control groups, of either version, and those above them."""
    lines = _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else []
    for line in lines:
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(name.lstrip("/"))
            yield from (_CGROUPS / controllers / each for each in (group, *group.parents))


def cgroup_numbers(folder: Path, *names: str) -> list[int]:
    """The contents of those files that exist. It is empty if one says `max`."""
    try:
        texts = [(folder / name).read_text() for name in names if (folder / name).exists()]
        return [int(word) for text in texts for word in text.split()]
    except (OSError, ValueError):
        return []
