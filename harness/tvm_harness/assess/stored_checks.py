"""The source that is inlined into `build_checks.py`. The harness itself never imports it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tvm_harness.compare.rules import Criteria
from tvm_harness.compare.second_opinion import Opinion, judge_build, opinion_from_values
from tvm_harness.compare.spread import noise_from_values
from tvm_harness.in_tvm.backends.device_code import compile_with
from tvm_harness.in_tvm.compiler.exporting import export
from tvm_harness.in_tvm.runtime.shipping import load_and_run
from tvm_harness.in_tvm.runtime.threads import allow_several_threads
from tvm_harness.wire.archives import values_in
from tvm_harness.wire.build_spec import Linking
from tvm_harness.wire.nvcc_search import find_nvcc
from tvm_harness.wire.runs import REPEATS, ModelRun
from tvm_harness.wire.tensors import dtype_named


def link(
    build: Callable[[], Any], target: Any, library: Path, linking: Linking, weight_bytes: int
) -> None:
    # Folding constants may start TVM's threads, whose number is then fixed.
    allow_several_threads()
    if linking.nvcc:
        nvcc = replace(linking.nvcc, path=find_nvcc() or linking.nvcc.path)
        linking = replace(linking, nvcc=nvcc)
        compile_with(nvcc, target)
    export(build(), target, library, linking, weight_bytes)


def mistakes_of(
    library: Path, device: Any, file: Path, dtypes: Mapping[str, str], criteria: Criteria
) -> Iterator[str]:
    """Load, run and compare, as the harness does."""
    arrays = dict(np.load(file))
    arrays |= {name: arrays[name].astype(dtype_named(dtype)) for name, dtype in dtypes.items()}
    stored: dict[str, Any] = values_in(arrays)
    inputs = [stored[f"{n}/inputs"] for n in range(sum(n.endswith("/inputs") for n in stored))]
    how = (len(criteria.names), REPEATS, lambda _: None)
    runs = list(load_and_run(library, device, inputs, *how))
    for number in range(len(inputs)):
        own = [run for index, run in runs if index == number]
        parts = (stored[f"{number}/{part}"] for part in ("outputs", "noise", "opinion"))
        if message := _mistake_in(criteria, own, *parts):
            yield f"input set {number}: {message}"


def _mistake_in(
    criteria: Criteria, runs: list[ModelRun], expected: Any, noise: Any, opinion: Any
) -> str:
    """The noise and the second opinion were computed by the harness, with onnxruntime."""
    measured = noise_from_values(noise) if isinstance(noise, list) else str(noise)
    doubts = opinion_from_values(opinion) if opinion else Opinion()
    return judge_build(criteria, runs, expected, lambda _: measured, lambda: doubts).message
