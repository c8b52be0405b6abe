"""Runs a model with onnxruntime's CUDA provider, with its inputs and outputs on the GPU."""

import contextlib
import json
import tempfile
from collections import Counter
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import onnxruntime

from tvm_harness.wire import tensors
from tvm_harness.wire.peers import GET_THE_GPU_PEER, ExaminePeer, PeerRun, timing_handlers
from tvm_harness.wire.serving import announce
from tvm_harness.wire.worker_errors import Cause, JobError, Position

# The first runs search for cuDNN's algorithms, and record the graph.
_WARM_UP_RUNS = 4
_ONLY_ERRORS = 3


def examine_peer(job: ExaminePeer) -> str:
    if job.peer.provider not in onnxruntime.get_available_providers():
        text = f"its onnxruntime {onnxruntime.__version__} has no {job.peer.provider}"
        raise JobError(Cause.BAD_INPUT, text, GET_THE_GPU_PEER)
    return str(onnxruntime.__version__)


@cache
def gpu_runner(run: PeerRun) -> Callable[[], object]:
    announce(Position("reference"))
    onnxruntime.set_default_logger_severity(_ONLY_ERRORS)
    # This finds the CUDA and cuDNN that pip installed.
    onnxruntime.preload_dlls()
    try:
        with tempfile.TemporaryDirectory() as folder:
            session = _open(run, has_graph=False, profile_to=Path(folder, "profile"))
            names = [value.name for value in session.get_inputs()]
            feeds = dict(zip(names, tensors.read(run.inputs), strict=True))
            outputs = session.run(None, feeds)
            session.run(None, feeds)
            _check_provider(run, json.loads(Path(session.end_profiling()).read_bytes()))
        if run.peer.tries_a_graph:
            with contextlib.suppress(Exception):  # its errors share no other base
                return _bound(_open(run, has_graph=True), feeds, outputs)
        return _bound(session, feeds, outputs)
    except JobError:
        raise
    except Exception as error:  # noqa: BLE001 (its errors share no other base)
        raise JobError(Cause.ONNXRUNTIME, " ".join(str(error).split())[:400]) from None


def _open(run: PeerRun, has_graph: bool, profile_to: Path | None = None) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _ONLY_ERRORS
    if profile_to is not None:
        options.enable_profiling = True
        options.profile_file_prefix = str(profile_to)
    settings = {"use_tf32": int(run.peer.precision == "tf32"), "enable_cuda_graph": int(has_graph)}
    session = onnxruntime.InferenceSession(run.model, options, [(run.peer.provider, settings)])
    if run.peer.provider not in session.get_providers():
        text = f"its {run.peer.provider} did not start, so it would have run on the CPU"
        raise JobError(Cause.ONNXRUNTIME, text, GET_THE_GPU_PEER)
    session.disable_fallback()
    return session


def _check_provider(run: PeerRun, events: list[dict[str, Any]]) -> None:
    """onnxruntime silently leaves the nodes for which it has no GPU kernel to the CPU."""
    latest = {each["name"]: each for each in events if "provider" in each.get("args", ())}
    elsewhere = Counter[str]()
    for event in latest.values():
        if event["args"]["provider"] != run.peer.provider:
            elsewhere[event["args"]["op_name"]] += event["dur"]
    if 2 * elsewhere.total() > sum(event["dur"] for event in latest.values()):
        ((operator, _),) = elsewhere.most_common(1)
        text = f"it spends most of its time on the CPU, above all in {operator}"
        raise JobError(Cause.ONNXRUNTIME, text)


def _bound(session: Any, feeds: dict[str, Any], outputs: list[Any]) -> Callable[[], object]:
    on_the_gpu = onnxruntime.OrtValue.ortvalue_from_numpy
    binding = session.io_binding()
    for name, array in feeds.items():
        binding.bind_ortvalue_input(name, on_the_gpu(array, "cuda"))
    for value, array in zip(session.get_outputs(), outputs, strict=True):
        binding.bind_ortvalue_output(value.name, on_the_gpu(array, "cuda"))

    def run() -> None:
        session.run_with_iobinding(binding)  # it waits for the GPU before it returns

    for _ in range(_WARM_UP_RUNS):
        run()
    return run


HANDLERS = (ExaminePeer.handled_by(examine_peer), *timing_handlers(gpu_runner))
