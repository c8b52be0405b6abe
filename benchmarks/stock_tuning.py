"""Tunes the kernels of level 2 with TVM's own `tune_relax`: stock_tuning.py MODEL FOLDER SECONDS"""

import contextlib
import multiprocessing
import os
import sys

import psutil

# TVM's default of 64 would spend all of a few minutes on the first kernels.
TRIALS_PER_ROUND = 4
# Each round's builders import TVM's tensor intrinsics, which can use up the default of 30 s.
BUILD_SECONDS = 120


def tune(model: str, folder: str) -> None:
    import onnx
    import tvm
    from tvm.relax import transform
    from tvm.relax.frontend.onnx import from_onnx
    from tvm.s_tir.meta_schedule.builder import LocalBuilder
    from tvm.s_tir.meta_schedule.relax_integration import tune_relax

    from tvm_harness.matrix.levels import BUILT_IN

    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    cpu = tvm.target.codegen.llvm_get_system_cpu()
    target = tvm.target.Target({"kind": "llvm", "mcpu": cpu, "num-cores": 1})
    passes = [getattr(transform, step.name)() for step in BUILT_IN["2"]]
    with target, tvm.transform.PassContext(opt_level=3):
        module = tvm.transform.Sequential(passes)(from_onnx(onnx.load(model)))
    builder = LocalBuilder(timeout_sec=BUILD_SECONDS)
    tune_relax(
        module, {}, target, folder, 10**6, num_trials_per_iter=TRIALS_PER_ROUND, builder=builder
    )


def main() -> None:
    """`tune_relax` has no time limit, but it appends each record as it goes."""
    model, folder, seconds = sys.argv[1:]
    tuner = multiprocessing.Process(target=tune, args=(model, folder))
    tuner.start()
    tuner.join(float(seconds))
    if not tuner.is_alive():
        sys.exit("tune_relax ended before its time was up")
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


if __name__ == "__main__":
    main()
