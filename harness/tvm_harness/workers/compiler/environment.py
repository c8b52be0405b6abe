"""The TVM of one Python environment."""

import os
import sys
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from tvm_harness.core.case import Target
from tvm_harness.core.errors import InfrastructureError, UsageError
from tvm_harness.core.record import key_of, to_json
from tvm_harness.core.versions import COMMIT, tvm_name
from tvm_harness.store.files import file_digest
from tvm_harness.store.project import PACKAGE
from tvm_harness.wire import jobs
from tvm_harness.wire.job import Job
from tvm_harness.wire.releases import unsupported
from tvm_harness.wire.worker_errors import Cause
from tvm_harness.workers.compiler.checkout import Checkout, checkout_of, package_in
from tvm_harness.workers.fork_server import ForkServer, python_at
from tvm_harness.workers.log import Log
from tvm_harness.workers.worker import GENEROUS, Limits, Worker, WorkerFailed

R = TypeVar("R")
_GOOD_FFI = "apache-tvm-ffi==0.1.14.post1"


@dataclass(frozen=True)
class TvmEnvironment:
    """It is independent of any run or project, so sessions can share one and a tool can use
    several.
    """

    python: str
    # Extra environment variables for its workers.
    variables: dict[str, str] = field(default_factory=dict, hash=False)
    # The package that it must load, if a checkout was named.
    package: Path | None = None
    _targets: dict[bytes, jobs.ResolvedTarget] = field(
        default_factory=dict, init=False, compare=False, repr=False
    )

    @staticmethod
    def at(python: str | None) -> "TvmEnvironment":
        """`python` is an environment's Python or its folder, or a checkout of TVM.

        None selects the harness's own TVM. A checkout runs in the harness's own Python.
        """
        if python is None:
            return TvmEnvironment(sys.executable)
        path = Path(python).expanduser()
        found = python_at(python)
        if found is None and (package := package_in(path.resolve())):
            folders = filter(None, (str(package.parent), os.environ.get("PYTHONPATH")))
            return TvmEnvironment(sys.executable, {"PYTHONPATH": os.pathsep.join(folders)}, package)
        if found is None:
            cause = "not an executable Python" if os.path.lexists(path) else "no such file"
            advice = "give an environment's bin/python, or a checkout of TVM"
            raise UsageError(f"{python}: {cause}; {advice}")
        return TvmEnvironment(found)

    def start(self) -> None:
        self._forks.start()

    def close(self) -> None:
        self._forks.close()

    def worker(self, log: Log, limits: Limits) -> Worker:
        return self._forks.worker(log, limits)

    def ask(self, job: Job[R]) -> R:
        """Run a job that belongs to no case."""
        with Log() as log, self.worker(log, GENEROUS) as worker:
            try:
                return worker.call(job)
            except WorkerFailed as failed:
                if failed.worker_error.cause is Cause.BAD_INPUT:
                    raise UsageError(str(failed)) from None
                if failed.worker_error.cause is not None:
                    raise InfrastructureError(str(failed)) from None
                raise InfrastructureError(f"TVM failed in {type(job).__name__}: {failed}") from None

    @cached_property
    def installation(self) -> jobs.Installation:
        found = self.ask(jobs.DescribeInstallation())
        if self.package and Path(found.location) != self.package.resolve():
            cause = f"{self.python} imports TVM from {found.location} instead"
            raise UsageError(f"{self.package}: {cause}; uninstall that one, or use another Python")
        return found

    @property
    def is_installed(self) -> bool:
        """Whether it is a package that pip installed, and not a folder that someone edits."""
        return Path(self.installation.location).parent.name in ("site-packages", "dist-packages")

    @cached_property
    def checkout(self) -> Checkout | None:
        return None if self.is_installed else checkout_of(Path(self.installation.location))

    @cached_property
    def native_digest(self) -> str:
        """A hash of the contents of its compiled libraries."""
        return key_of(sorted(file_digest(Path(path)) for path in self.installation.native_files))

    @property
    def versions(self) -> dict[str, str]:
        commit = {COMMIT: self.checkout.state} if self.checkout else {}
        return self.installation.versions | commit

    @property
    def name(self) -> str:
        return tvm_name(self.versions)

    @property
    def version(self) -> str:
        return self.installation.versions["tvm"]

    @cached_property
    def pairing_problem(self) -> str | None:
        ffi = self.installation.versions["tvm-ffi"]
        with Log() as log, self.worker(log, GENEROUS) as worker:
            try:
                worker.call(jobs.SerialiseNode())
            except WorkerFailed as failed:
                if failed.worker_error.how == "crash":
                    return (
                        f"TVM {self.version} is broken with apache-tvm-ffi {ffi}: it crashes "
                        "when it serialises IR, so tuning fails and some errors become crashes; "
                        f"run {self.installation.python} -m pip install {_GOOD_FFI}"
                    )
        return None

    @property
    def problems(self) -> list[str]:
        found = [each for each in (unsupported(self.version), self.pairing_problem) if each]
        if not (self.is_installed or self.checkout):
            found.append(
                f"TVM is loaded from {self.installation.location}, for which git reports no "
                "commit, so only its version is recorded"
            )
        return found

    @cached_property
    def nvrtc_problem(self) -> str | None:
        return self.ask(jobs.TryNvrtc())

    def resolve(
        self, target: Target, host: str | dict[str, Any] | None, absent: tuple[str, ...] = ()
    ) -> jobs.ResolvedTarget:
        """This does not query a device, so an unstated CUDA architecture is only a placeholder."""
        job = jobs.ResolveTarget(target.config, host, absent)
        if (key := to_json(job)) not in self._targets:
            try:
                self._targets[key] = self._supported(self.ask(job))
            except UsageError as error:
                raise UsageError(f"target {target.text}: {error}") from None
        return self._targets[key]

    def _supported(self, target: jobs.ResolvedTarget) -> jobs.ResolvedTarget:
        if target.kind not in self.installation.generators:
            raise _not_built_with(target.kind, f"no code generator for {target.kind}")
        usable = target.backend.libraries
        if unused := [name for name in target.libraries if name not in usable]:
            advice = f"it can use {', '.join(usable)}" if usable else "remove -libs"
            raise UsageError(f"no build for {target.kind} would call {unused[0]}; {advice}")
        if lacking := [
            name for name in target.libraries if name not in self.installation.libraries
        ]:
            raise _not_built_with(lacking[0], f"no {lacking[0]}")
        return target

    @cached_property
    def _forks(self) -> ForkServer:
        command = [self.python, str(PACKAGE / "in_tvm" / "__main__.py")]
        return ForkServer(command, "import TVM, onnx and numpy", self.variables)


def _not_built_with(part: str, lack: str) -> UsageError:
    advice = f"build TVM with USE_{part.upper()}=ON, and give its Python as --tvm-python"
    return UsageError(f"this TVM has {lack}; {advice}")
