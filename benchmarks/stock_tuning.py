"""Tunes the kernels of level 2 with TVM's own `tune_relax`: stock_tuning.py MODEL FOLDER SECONDS

Its search, cost model and task scheduler are the defaults. The changes here give it a time limit,
and let it make use of a short one.
"""

import contextlib
import os
import sys
import threading
import types
from typing import Any

import onnx
import psutil
import tvm
from tvm.relax import transform
from tvm.relax.frontend.onnx import from_onnx
from tvm.s_tir.meta_schedule.builder import LocalBuilder
from tvm.s_tir.meta_schedule.relax_integration import tune_relax
from tvm.s_tir.meta_schedule.task_scheduler import GradientBased

from tvm_harness.matrix.levels import BUILT_IN

# TVM's default of 64 would spend all of a few minutes on the first kernels.
TRIALS_PER_ROUND = 4


def skip_intrinsics() -> None:
    """Each round's builders would import these for half a minute, and float32 needs none."""
    name = "tvm.s_tir.tensor_intrin"
    sys.modules[name] = types.ModuleType(name)


def stop(scheduler: Any) -> None:
    """TVM stores no record until every task has had a round, so store the finished rounds now."""
    try:
        for number in range(len(scheduler.tasks_)):
            scheduler.touch_task(number)
    finally:
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        os._exit(0)


def main() -> None:
    model, folder, seconds = sys.argv[1:]
    cpu = tvm.target.codegen.llvm_get_system_cpu()
    target = tvm.target.Target({"kind": "llvm", "mcpu": cpu, "num-cores": 1})
    passes = [getattr(transform, step.name)() for step in BUILT_IN["2"]]
    with target, tvm.transform.PassContext(opt_level=3):
        module = tvm.transform.Sequential(passes)(from_onnx(onnx.load(model)))
    scheduler = GradientBased()
    timer = threading.Timer(float(seconds), stop, [scheduler])
    timer.daemon = True
    timer.start()
    tune_relax(
        module,
        {},
        target,
        folder,
        max_trials_global=10**6,
        num_trials_per_iter=TRIALS_PER_ROUND,
        builder=LocalBuilder(initializer=skip_intrinsics),
        task_scheduler=scheduler,
    )


if __name__ == "__main__":
    main()
