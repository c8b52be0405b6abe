"""A stand-in for onnxruntime-gpu. It computes nothing, and logs how it is used."""

import json
import os
from pathlib import Path
from types import SimpleNamespace

__version__ = "9.9"
CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
FAULT = os.environ.get("PEER_FAULT")
SessionOptions = SimpleNamespace
OrtValue = SimpleNamespace(ortvalue_from_numpy=lambda _, device: device)


def get_available_providers():
    return [CPU] if FAULT == "cpu-package" else [CUDA, CPU]


def set_default_logger_severity(_):
    pass


def preload_dlls():
    pass


class Binding(dict):
    bind_ortvalue_input = bind_ortvalue_output = dict.__setitem__


class InferenceSession:
    io_binding = Binding

    def __init__(self, _model, options, providers):
        ((_, self.settings),) = providers
        self.options = options
        self.has_logged = False
        if FAULT == "no-graph" and self.settings["enable_cuda_graph"]:
            raise RuntimeError("This session cannot use the graph capture feature")

    def get_providers(self):
        return [CPU] if FAULT == "no-cudnn" else [CUDA, CPU]

    def disable_fallback(self):
        pass

    def get_inputs(self):
        return [SimpleNamespace(name="x")]

    def get_outputs(self):
        return [SimpleNamespace(name="y")]

    def run(self, _names, feeds):
        return [feeds["x"]]

    def run_with_iobinding(self, binding):
        if not self.has_logged:
            self.has_logged = True
            override = os.environ.get("NVIDIA_TF32_OVERRIDE")
            with Path(os.environ["PEER_LOG"]).open("a") as log:
                print(json.dumps(self.settings | binding | {"override": override}), file=log)

    def end_profiling(self):
        node = {"op_name": "MatMul", "provider": CPU if FAULT == "on-the-cpu" else CUDA}
        file = Path(self.options.profile_file_prefix)
        file.write_text(json.dumps([{"name": "n_kernel_time", "dur": 9, "args": node}]))
        return str(file)
