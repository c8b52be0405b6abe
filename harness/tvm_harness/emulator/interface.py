"""How to run a program on the emulator, and how to read the emulator's reports."""

import os
import shlex
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

# The name that the driver reports.
GPU_NAME = "Emulated GPU"
RUNTIME = "libcudart.so.13"
REPORTS = "TVM_HARNESS_EMULATOR_REPORTS"


class Kind(Enum):
    # The kernel continues after these two.
    OVERRUN = "overrun"
    RACE = "race"
    # The cause of an error that a real GPU would also report.
    ERROR = "error"
    # A feature that the emulator lacks, and a failure of the emulator itself.
    LACK = "lack"
    BROKEN = "broken"


@dataclass(frozen=True)
class Report:
    kind: Kind
    kernel: str
    text: str


def variables(compiler: Sequence[str], driver: Path, kept: Path) -> dict[str, str]:
    """`driver` is the output folder of `build_driver`.

    `kept` is the cache of translated modules.
    """
    script = Path(__file__).with_name("__main__.py")
    command = [sys.executable, "-I", "-S", str(script), str(driver), str(kept), *compiler]
    paths = filter(None, (str(driver), os.environ.get("LD_LIBRARY_PATH")))
    return {
        "LD_LIBRARY_PATH": os.pathsep.join(paths),
        # PyTorch would otherwise load NVIDIA's runtime from its own folder, for TVM too.
        "LD_PRELOAD": os.pathsep.join(filter(None, (os.environ.get("LD_PRELOAD"), RUNTIME))),
        "TVM_HARNESS_EMULATOR_TRANSLATOR": shlex.join(command),
    }


def take_reports(files: Iterable[Path]) -> list[Report]:
    """In the folder that `REPORTS` names, each process group has a file, named by its number."""
    reports = []
    for file in files:
        for line in file.read_text(errors="replace").splitlines():
            kind, kernel, text = line.split("\t", 2)
            reports.append(Report(Kind(kind), kernel, text))
        file.unlink()
    return reports
