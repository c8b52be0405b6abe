"""The switches of a build that are not passes. `LEVEL-no-NAME` turns one off."""

from dataclasses import dataclass
from typing import Literal

from tvm_harness.wire.arithmetic import Functions

NO_FAST_MATH_VARIABLE = "TVM_CUDA_NVCC_NO_FAST_MATH"
OptionFault = Literal["fast-math", "schedule", "cuda-graph"]


@dataclass(frozen=True)
class BuildOption:
    name: str
    # What triage blames if a case passes without it, and how it describes that build.
    fault: OptionFault
    without_it: str
    # If it cannot, it is not suspected when a build fails.
    can_fail_a_build: bool
    # The error bounds while it is on, if it changes them.
    functions: Functions | None = None
    # The environment variable with which TVM itself turns it off.
    off_variable: str | None = None


FAST_MATH = BuildOption(
    "fast-math",
    fault="fast-math",
    without_it="without nvcc's --use_fast_math",
    can_fail_a_build=False,
    functions="fast-math",
    off_variable=NO_FAST_MATH_VARIABLE,
)
DLIGHT = BuildOption(
    "dlight",
    fault="schedule",
    without_it="with a plain schedule instead of DLight's",
    can_fail_a_build=True,
)
CUDA_GRAPH = BuildOption(
    "cuda-graph",
    fault="cuda-graph",
    without_it="without replaying its kernels as a CUDA graph",
    can_fail_a_build=True,
)
