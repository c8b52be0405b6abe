"""Names what is at fault."""

_IN_WORDS = {
    "fast-math": "fast math",
    "schedule": "the GPU's schedule",
    "cuda-graph": "the CUDA graph",
    "export": "export_library",
    "load": "load_module",
}


def culprit_of(guilty_pass: str | None, fault: str) -> str:
    return guilty_pass or _IN_WORDS.get(fault, f"the {fault}")
