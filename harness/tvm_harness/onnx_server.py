"""The fork server whose workers run onnx and onnxruntime."""

from typing import Any

import msgspec

from tvm_harness.core.errors import InfrastructureError, UsageError
from tvm_harness.hunt.generator import handlers as generator_handlers
from tvm_harness.in_onnx import handlers
from tvm_harness.in_onnx.reference.runtime import ReferenceFailed
from tvm_harness.wire import forking
from tvm_harness.wire.job import Handler
from tvm_harness.wire.serving import announce
from tvm_harness.wire.worker_errors import Cause, JobError, Position


def _with_causes(handler: Handler) -> Handler:
    kind, function = handler

    def answer(job: Any) -> Any:
        announce(Position("reference"))
        try:
            return msgspec.to_builtins(function(job))
        except UsageError as error:
            raise JobError(Cause.BAD_INPUT, str(error)) from None
        except InfrastructureError as error:
            raise JobError(Cause.MACHINE, str(error)) from None
        except ReferenceFailed as error:
            raise JobError(Cause.ONNXRUNTIME, str(error)) from None

    return kind, answer


if __name__ == "__main__":
    forking.main(
        [_with_causes(handler) for handler in (*handlers.HANDLERS, *generator_handlers.HANDLERS)]
    )
