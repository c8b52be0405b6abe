"""The timing that a slowdown's reproducer runs."""

import math
import random
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import onnx
import tvm
from tvm import relax
from tvm.target import Target

from tvm_harness.in_tvm.runtime.threads import set_threads
from tvm_harness.in_tvm.runtime.values import to_tvm
from tvm_harness.timing.medians import median_interval
from tvm_harness.timing.pacing import paces_for
from tvm_harness.triage.reproducer.checks import feeds_beside
from tvm_harness.triage.reproducer.exit_codes import CANNOT_TELL, STILL_SLOWER
from tvm_harness.wire.backends import BACKENDS
from tvm_harness.wire.cores import keep_tvm_within_limits
from tvm_harness.wire.differences import difference_of, is_no_slower

_PAIR_COUNTS, _TIMING_SECONDS = (12, 24, 48, 96, 192, 384, 768), 60
# Each end of the interval is wrong about once in a thousand tries.
_CONFIDENCE = 0.998


def check_speed(
    executables: Sequence[relax.VMExecutable],
    target: Target,
    file: Path,
    threads: int,
    limit: float,
) -> None:
    """Return only if the first build surely takes less than `limit` times as long as the second."""
    device = tvm.device(BACKENDS[target.kind.name].device, 0)
    inputs = [to_tvm(value, device) for value in feeds_beside(file, onnx.load(file)).values()]
    keep_tvm_within_limits()
    set_threads(threads, pool_size=threads)
    functions = [relax.VirtualMachine(each, device)["main"] for each in executables]

    def seconds_of(side: int, runs: int) -> float:
        started = time.perf_counter()
        for _ in range(runs):
            functions[side](*inputs)
        device.sync()
        return (time.perf_counter() - started) / max(runs, 1)

    paces = paces_for([min(seconds_of(side, 1) for _ in range(3)) for side in (0, 1)])
    ratios = list[float]()
    deadline = time.monotonic() + _TIMING_SECONDS
    for count in _PAIR_COUNTS:
        while len(ratios) < count:
            seconds = [0.0, 0.0]
            for side in random.sample((0, 1), 2):
                seconds_of(side, paces[side].warm_up_runs)
                seconds[side] = seconds_of(side, paces[side].runs)
            ratios.append(seconds[0] / seconds[1])
        low, high = median_interval(ratios, _CONFIDENCE) or (0, math.inf)
        is_slower = difference_of(low, high, limit - 1) == "slower"
        is_decided = is_slower or is_no_slower(high, limit - 1)
        if is_decided or time.monotonic() > deadline:
            break
    median = sorted(ratios)[len(ratios) // 2]
    print(f"The slow pipeline takes {median:.2f} times as long; a slowdown is above {limit}.")
    if not is_decided:
        print("The times are too noisy, or too close to that limit, to tell.", file=sys.stderr)
        sys.exit(CANNOT_TELL)
    if is_slower:
        sys.exit(STILL_SLOWER)
