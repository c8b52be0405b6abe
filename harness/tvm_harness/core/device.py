"""A device's settings, and its fingerprint."""

from typing import Annotated, Any

from msgspec import Meta

from tvm_harness.core.record import Record, TomlRecord
from tvm_harness.wire.words import plural

Seconds = Annotated[float, Meta(gt=0)]
Share = Annotated[float, Meta(ge=0)]
THE_GPU = "the GPU"


class DeviceSpec(TomlRecord, frozen=True):
    # The key of its table in the settings.
    name: str = ""
    preset: str | None = None
    target: str | dict[str, Any] | None = None
    host: str | dict[str, Any] | None = None
    cross_compiler: str | None = None
    tracker: str | None = None
    key: str | None = None
    server: str | None = None
    threads: Annotated[int, Meta(ge=1)] | None = None
    emulated: bool = False
    threshold: Share | None = None
    # The wait for a free board, the limit of one lease (by default the case timeout), and the
    # retries after a lost connection.
    wait: Seconds = 30
    session_timeout: Seconds | None = None
    retries: Annotated[int, Meta(ge=0)] = 2

    def __post_init__(self) -> None:
        if self.tracker and self.server:
            raise ValueError("give a `tracker` or a `server`, not both")

    @property
    def is_local(self) -> bool:
        return not (self.tracker or self.server or self.preset in SELF_HOSTED)

    @property
    def is_emulated_gpu(self) -> bool:
        return self.preset in EMULATED_GPUS


LOCAL = DeviceSpec("local")
# Devices whose tracker and server the harness starts itself, on loopback.
SELF_HOSTED = ("loopback", "qemu-aarch64", "emulated-cuda-loopback")
# The emulated GPU, in a worker and behind RPC.
EMULATED_GPUS = ("emulated-cuda", "emulated-cuda-loopback")


class DeviceFingerprint(Record, frozen=True):
    """What determines a device's speed. It excludes host names, ports and software versions."""

    machine: str
    cpu: str
    cores: int
    threads: int
    gpu: str | None = None
    emulated: bool = False

    @property
    def is_real_cpu(self) -> bool:
        return not (self.gpu or self.emulated)

    @property
    def processors(self) -> str:
        """What a time was measured on, in the fewest words."""
        return THE_GPU if self.gpu else plural(self.threads, "thread")

    def __str__(self) -> str:
        parts = (self.machine, self.cpu, f"{self.threads} of {self.cores} threads", self.gpu)
        return ", ".join(part for part in parts if part) + (" (emulated)" if self.emulated else "")
