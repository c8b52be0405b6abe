"""What the schedules need to know about a GPU, which they take from the target alone."""

import re
from dataclasses import dataclass

from tvm.target import Target

WARP = 32
# A thread loads at most this many bytes with one instruction.
WIDEST_LOAD = 16
# The multiprocessors of a common GPU of each architecture: V100, Xavier, T4, A100, A10, Orin, L4,
# H100, B200, Thor, and RTX 5080.
_USUAL_PROCESSORS = {70: 80, 72: 8, 75: 40, 80: 108, 86: 72, 87: 16, 89: 58, 90: 132}
_USUAL_PROCESSORS |= {100: 148, 110: 20, 120: 84}
# The KiB of shared memory that a block can ask for. Any other architecture has 99.
_SHARED_KIB = {70: 96, 72: 96, 75: 64, 80: 163, 87: 163, 90: 227, 100: 227, 103: 227, 110: 227}


@dataclass(frozen=True)
class Gpu:
    # The compute capability, such as 90 for sm_90.
    generation: int
    processors: int

    @property
    def shared_bytes(self) -> int:
        return 1024 * _SHARED_KIB.get(self.generation, 99 if self.has_tensor_cores else 48)

    @property
    def has_tensor_cores(self) -> bool:
        return self.generation >= 70

    @property
    def has_async_copies(self) -> bool:
        return self.generation >= 80

    @property
    def has_dependent_launches(self) -> bool:
        return self.generation >= 90


def gpu_of(target: Target) -> Gpu:
    """TVM has no attribute for the multiprocessors, so a `model` such as `132sm` gives them."""
    generation = int(re.sub(r"\D", "", str(target.attrs.get("arch", "sm_80"))))
    if stated := re.fullmatch(r"([1-9]\d*)sm", str(target.attrs.get("model", ""))):
        return Gpu(generation, int(stated[1]))
    nearest = min(_USUAL_PROCESSORS, key=lambda known: abs(known - generation))
    return Gpu(generation, _USUAL_PROCESSORS[nearest])
