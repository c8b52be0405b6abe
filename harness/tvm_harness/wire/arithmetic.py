"""How a build computes, as far as that affects how close its outputs can be to the reference."""

from dataclasses import dataclass
from typing import Literal

# Whose error bounds apply to division, Exp and the like: none, those of CUDA's approximate
# instructions, or those of OpenCL's specification.
Functions = Literal["exact", "fast-math", "opencl"]


@dataclass(frozen=True)
class Arithmetic:
    # The narrower type that the pipeline uses in place of float32, if any.
    narrowed_to: str | None = None
    functions: Functions = "exact"
