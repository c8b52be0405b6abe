"""The jobs that every kind of worker handles, because they concern only its process."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from tvm_harness.wire.job import Job


@dataclass(frozen=True)
class SetVariables(Job[None]):
    variables: dict[str, str]


@dataclass(frozen=True)
class RedirectOutput(Job[None]):
    file: Path


def _redirect_output(job: RedirectOutput) -> None:
    with job.file.open("ab") as file:
        for descriptor in (1, 2):
            os.dup2(file.fileno(), descriptor)


PROCESS_HANDLERS = (
    SetVariables.handled_by(lambda job: os.environ.update(job.variables)),
    RedirectOutput.handled_by(_redirect_output),
)
