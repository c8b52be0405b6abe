"""The source that is inlined into `build_checks.py`. The harness itself never imports it."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tvm_harness.compare.rules import Criteria
from tvm_harness.compare.second_opinion import Opinion, judge_build, opinion_from_values
from tvm_harness.compare.spread import noise_from_values
from tvm_harness.in_tvm.runtime.shipping import export_and_run
from tvm_harness.in_tvm.runtime.threads import allow_several_threads
from tvm_harness.wire.archives import values_in
from tvm_harness.wire.runs import REPEATS, ModelRun
from tvm_harness.wire.tensors import dtype_named


def mistakes_of(
    build: Callable[[], Any], device: Any, file: Path, dtypes: Mapping[str, str], criteria: Criteria
) -> Iterator[str]:
    """Build, export, load, run and compare, as the harness does."""
    allow_several_threads()
    arrays = dict(np.load(file))
    arrays |= {name: arrays[name].astype(dtype_named(dtype)) for name, dtype in dtypes.items()}
    stored: dict[str, Any] = values_in(arrays)
    inputs = [stored[f"{n}/inputs"] for n in range(sum(n.endswith("/inputs") for n in stored))]
    how = (len(criteria.names), REPEATS, lambda _: None)
    runs = list(export_and_run(build(), device, inputs, *how))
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
