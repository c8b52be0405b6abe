"""Runs a bundle's cases on this device. It needs only TVM's Python runtime and numpy.

Run `python run.py`. Then copy the folder back, and check the outputs with `tvm-harness bundle
--collect FOLDER`.
"""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import platform
import signal
import sys
import time
import traceback
from pathlib import Path
from typing import Any

import tvm
from tvm.runtime.vm import VirtualMachine

from tvm_harness.in_tvm.backends.cuda_runtime import load_from_pip
from tvm_harness.in_tvm.runtime.calling import Caller
from tvm_harness.in_tvm.runtime.threads import allow_several_threads, set_threads
from tvm_harness.wire.backends import BACKENDS
from tvm_harness.wire.cpu_features import why_this_cpu_cannot_run
from tvm_harness.wire.runs import ModelRun, each_run
from tvm_harness.wire.tensors import read, write

HERE = Path(__file__).resolve().parent


def run_case(case: dict[str, Any], budget: float, answer: dict[str, Any], folder: Path) -> None:
    def note(**news: object) -> None:
        answer.update(news)
        _write_json(folder / "answer.json", answer)

    try:
        if why := why_this_cpu_cannot_run(case["cpu_features"]):
            raise RuntimeError(why)
        _load_runtime_libraries(case["kind"])
        allow_several_threads()
        device = tvm.device(BACKENDS[case["kind"]].device, 0)
        if not device.exist:
            raise RuntimeError(
                f"this runtime has no {case['kind']} back end, or finds no such device"
            )
        note(stage="load")
        machine = VirtualMachine(tvm.runtime.load_module(str(HERE / case["library"])), device)
        caller = Caller(machine, device, len(case["outputs"]))

        def run(index: int) -> ModelRun:
            note(stage="run", input_set=index)
            return caller.run(read(HERE / case["inputs"][index]))

        threading = set_threads if case["result"]["build"].get("is_parallel") else None
        for index, done in each_run(run, case["is_optional"], budget, threading):
            repeat = sum(earlier[0] == index for earlier in answer["runs"])
            name = f"again{repeat}.tensors" if repeat else f"{index}.tensors"
            write(folder / name, done.outputs)
            runs = [*answer["runs"], (index, name, done.overwritten)]
            note(runs=runs, threads=[*answer.get("threads", ()), done.threads])
        note(ending="ran")
    except Exception as error:  # noqa: BLE001 (the boundary, where any error becomes data)
        traceback.print_exc()
        note(ending="raised", kind=type(error).__name__, text=str(error))


def _load_runtime_libraries(kind: str) -> None:
    """Alone, TVM's runtime loads neither its GPU back end nor the functions for TopK and NMS."""
    load_from_pip()
    maps = Path("/proc/self/maps").read_text().splitlines()
    for runtime in {
        line[line.index("/") :] for line in maps if line.endswith("/libtvm_runtime.so")
    }:
        for name in ("extra", kind):
            if (library := Path(runtime).with_name(f"libtvm_runtime_{name}.so")).exists():
                ctypes.CDLL(str(library))


def run_apart(case: dict[str, Any], seconds: float, budget: float) -> str:
    """Run in a child process, so that a crash or a hang affects only one case."""
    folder = HERE / "answers" / case["folder"]
    folder.mkdir(parents=True, exist_ok=True)
    answer: dict[str, Any] = {"stage": "connect", "ending": "unfinished", "text": "", "runs": []}
    answer["library"] = case["library"]
    _write_json(folder / "answer.json", answer)
    child = os.fork()
    if child == 0:
        with (folder / "log.txt").open("w") as log:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
        with contextlib.suppress(BaseException):
            run_case(case, budget, answer, folder)
        os._exit(0)
    is_late = False
    while (ended := os.waitpid(child, os.WNOHANG))[0] == 0:
        # Each step gets the full time limit, and updates the answer file when it starts.
        if time.time() > (folder / "answer.json").stat().st_mtime + seconds:
            is_late = True
            os.kill(child, signal.SIGKILL)
        time.sleep(0.005)
    answer = json.loads((folder / "answer.json").read_text())
    if answer["ending"] == "unfinished":
        cause = signal.Signals(os.WTERMSIG(ended[1])).name if os.WIFSIGNALED(ended[1]) else "exit"
        answer.update(ending="timeout" if is_late else "crash", text=cause)
        _write_json(folder / "answer.json", answer)
    return str(answer["ending"])


def _write_json(path: Path, content: dict[str, Any]) -> None:
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps(content))
    partial.replace(path)


def main() -> None:
    bundle = json.loads((HERE / "bundle.json").read_text(encoding="utf-8"))
    (HERE / "answers").mkdir(exist_ok=True)
    machine = {"host": platform.node(), "system": platform.platform(), "tvm": tvm.__version__}
    _write_json(HERE / "answers" / "machine.json", machine)
    for case in bundle["cases"]:
        if case["library"]:
            ending = run_apart(case, bundle["case_timeout"], bundle["input_sets_budget"])
            print(f"{case['folder']}: {ending}", flush=True)
    print("Take this folder back, and run: tvm-harness bundle --collect FOLDER", file=sys.stderr)


if __name__ == "__main__":
    main()
