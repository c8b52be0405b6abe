"""The fork server whose workers time onnxruntime on a GPU. It is launched by path."""

import os
import sys
import types
from pathlib import Path

if __name__ == "__main__":
    # This Python need not have the package. A placeholder gives access to our modules alone.
    package = sys.modules["tvm_harness"] = types.ModuleType("tvm_harness")
    package.__path__ = [str(Path(__file__).resolve().parents[1])]

    from tvm_harness.wire.cuda_driver import FULL_PRECISION

    # Each session says whether it may use TF32, and this variable would overrule that.
    for name in FULL_PRECISION:
        os.environ.pop(name, None)

    from tvm_harness.in_peer.gpu_sessions import HANDLERS
    from tvm_harness.wire import forking

    forking.main(HANDLERS)
