"""Builds, exports, loads and compares operator tests without isolation, as a baseline for speed.

Usage: plain_loop.py FOLDER NAME... where FOLDER holds the tests as the harness wrote them.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import tvm
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx

from tvm_harness.wire import tensors


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for name in sys.argv[2:]:
            folder, library = Path(sys.argv[1], name), f"{scratch}/{name}.so"
            module = from_onnx(onnx.load(folder / "model.onnx"))
            module = relax.transform.LegalizeOps()(
                relax.transform.DecomposeOpsForInference()(module)
            )
            tvm.compile(module, "llvm").export_library(library)
            machine = relax.VirtualMachine(tvm.runtime.load_module(library), tvm.cpu())
            inputs, wanted = (
                tensors.read(folder / f"{n}-0.tensors") for n in ("inputs", "outputs")
            )
            result = machine["main"](*map(tvm.runtime.tensor, inputs))
            for ours, theirs in zip(result if len(wanted) > 1 else [result], wanted, strict=True):
                pair = (np.asarray(side, np.float64) for side in (ours.numpy(), theirs))
                assert np.allclose(*pair, rtol=5e-2, atol=1e-2, equal_nan=True), name


if __name__ == "__main__":
    main()
