"""The onnxruntime of another Python, which can use a GPU."""

from tvm_harness.core.errors import InfrastructureError, UsageError
from tvm_harness.store.project import PACKAGE
from tvm_harness.wire.peers import GET_THE_GPU_PEER, ExaminePeer, Peer
from tvm_harness.workers.fork_server import ForkServer, python_at
from tvm_harness.workers.log import Log
from tvm_harness.workers.worker import GENEROUS, Limits, Worker, WorkerFailed


class PeerEnvironment:
    """Nothing is checked until it is used, since machines with no GPU share its setting."""

    def __init__(self, python: str) -> None:
        self._name = python
        self._python = python_at(python)
        command = [self._python or python, str(PACKAGE / "in_peer" / "__main__.py")]
        self._forks = ForkServer(command, "import onnxruntime and numpy")
        self._versions: dict[Peer, str] = {}

    def close(self) -> None:
        self._forks.close()

    def worker(self, log: Log, limits: Limits) -> Worker:
        return self._forks.worker(log, limits)

    def version_for(self, peer: Peer) -> str:
        """It raises a `UsageError` if that onnxruntime cannot be this peer."""
        if peer not in self._versions:
            self._versions[peer] = self._examine(peer)
        return self._versions[peer]

    def _examine(self, peer: Peer) -> str:
        if self._python is None:
            cause = "no such Python"
        else:
            try:
                with Log() as log, self.worker(log, GENEROUS) as worker:
                    return worker.call(ExaminePeer(peer))
            except WorkerFailed as failed:
                cause = failed.worker_error.text
            except InfrastructureError as error:
                cause = str(error).removeprefix(f"{self._python} ")
        raise UsageError(f"the peer's Python {self._name}: {cause}; {GET_THE_GPU_PEER}")
