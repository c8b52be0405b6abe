"""The fork server whose workers run onnx and onnxruntime."""

from typing import Any

import msgspec

from tvm_harness.core.errors import InfrastructureError, UsageError
from tvm_harness.in_onnx import handlers
from tvm_harness.in_onnx.drawing import answers
from tvm_harness.in_onnx.runtime import Refused
from tvm_harness.wire import forking
from tvm_harness.wire.answering import announce
from tvm_harness.wire.endings import Cause, Position, Refusal
from tvm_harness.wire.job import Handler


def _with_causes(handler: Handler) -> Handler:
    kind, function = handler

    def answer(job: Any) -> Any:
        announce(Position("reference"))
        try:
            return msgspec.to_builtins(function(job))
        except UsageError as error:
            raise Refusal(Cause.BAD_INPUT, str(error)) from None
        except InfrastructureError as error:
            raise Refusal(Cause.MACHINE, str(error)) from None
        except Refused as error:
            raise Refusal(Cause.ONNXRUNTIME, str(error)) from None

    return kind, answer


if __name__ == "__main__":
    forking.main([_with_causes(handler) for handler in (*handlers.HANDLERS, *answers.HANDLERS)])
