"""The fork server whose workers call TVM. It is launched by path."""

import sys
import types
from pathlib import Path

if __name__ == "__main__":
    # This Python may not have the package, and must not see the libraries that are installed beside
    # it. An empty placeholder package gives access to our modules and nothing else.
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    package = sys.modules["tvm_harness"] = types.ModuleType("tvm_harness")
    package.__path__ = [str(here.parent)]

    from tvm_harness.in_tvm.backends import cuda_runtime
    from tvm_harness.wire import cores, forking, releases

    cores.keep_tvm_within_limits()
    cuda_runtime.load_from_pip()
    # tvm-ffi imports PyTorch if it can, which would cost every command seconds and every worker
    # memory. A user's own code can still import it.
    sys.modules.setdefault("torch", None)  # type: ignore[arg-type]
    import tvm

    if sys.modules["torch"] is None:
        del sys.modules["torch"]

    remark = releases.unsupported(tvm.__version__)
    if releases.release_of(tvm.__version__) < releases.OLDEST:
        sys.exit(remark)
    try:
        from tvm_harness.in_tvm import handlers
    except (ImportError, AttributeError) as error:
        sys.exit("; ".join(filter(None, (repr(error), remark))))

    handlers.warm_up()
    forking.main(handlers.HANDLERS)
