"""Times onnxruntime with its optimisations on: what a user would get without TVM."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import onnx

from tvm_harness.in_onnx.models.graphs import feeds_of
from tvm_harness.in_onnx.models.loading import load_model
from tvm_harness.in_onnx.reference.runtime import (
    Optimisation,
    fits_numpy,
    open_session,
    run_session,
)
from tvm_harness.wire import tensors
from tvm_harness.wire.peers import PeerRun


def warm_session(
    model: onnx.ModelProto, run: PeerRun, **options: Any
) -> tuple[Any, Callable[[], object]]:
    """The session after its first run, and a function that runs it with the least overhead."""
    feeds = feeds_of(model.graph, tensors.read(run.inputs))
    level = Optimisation.ORT_ENABLE_ALL
    session = open_session(model, run.model.parent, level, run.threads, **options)
    run_session(session, feeds)
    if fits_numpy(session):
        return session, partial(session.run, None, feeds)
    return session, partial(run_session, session, feeds)


@cache
def timed_session(run: PeerRun) -> Callable[[], object]:
    return warm_session(load_model(run.model), run)[1]
