"""Stores a tuning database with its journal of trials, and repairs them after an interruption."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

from tvm_harness.core.case import Case
from tvm_harness.core.errors import UsageError
from tvm_harness.core.record import to_json
from tvm_harness.core.tuning_records import TunedKernel, TuningInfo, TuningTrial
from tvm_harness.store import files
from tvm_harness.store.journal import Journal

FORMAT = 3
DATABASE = ("database_workload.json", "database_tuning_record.json")
_INFO, _JOURNAL = "tuning.json", "trials.jsonl"


def default_folder(results: Path, case: Case) -> Path:
    parts = (case.device.name, case.target.label, case.prepare, case.sizes.label)
    return (
        results
        / "tuning"
        / files.file_name(case.model.name)
        / files.file_name("-".join(filter(None, parts)))
    )


def read_info(folder: Path) -> TuningInfo | None:
    """None for a database that was made without the harness."""
    path = folder / _INFO
    return files.read_json(path, TuningInfo, FORMAT) if path.exists() else None


def write_info(folder: Path, info: TuningInfo) -> None:
    files.write_file(folder / _INFO, to_json(info))


def identity_of(folder: Path) -> list[str]:
    if not all((folder / name).is_file() for name in DATABASE):
        advice = "make one with `tvm-harness tune`, or point --tuning-db at yours"
        raise UsageError(f"{files.shown(folder)}: there is no tuning database; {advice}")
    return [files.file_digest(folder / name) for name in DATABASE]


def check_still_fits(folder: Path, kernels: Sequence[TunedKernel], tvm: str) -> None:
    """Reject a database that was tuned with another TVM and now only partly applies."""
    info = read_info(folder)
    lost = [k.name for k in kernels if info and not k.has_record and k.name in info.tuned]
    if info and lost and info.tvm != tvm:
        cause = (
            f"it was tuned with TVM {info.tvm}, and under {tvm} no longer fits {', '.join(lost)}"
        )
        raise UsageError(f"{files.shown(folder)}: the database is stale: {cause}; tune it again")


def has_records(folder: Path) -> bool:
    path = folder / DATABASE[1]
    return path.is_file() and path.stat().st_size > 0


def set_aside(folder: Path) -> Path:
    """Move the records and the trials to a new subfolder, which is a database of its own."""
    candidates = (folder / f"earlier-{number}" for number in itertools.count(1))
    earlier = next(path for path in candidates if not path.exists())
    with files.writing(earlier):
        earlier.mkdir()
        # The conditions go last, so that an interruption leaves no trial without them.
        for name in (_JOURNAL, *reversed(DATABASE), _INFO):
            if (folder / name).exists():
                (folder / name).rename(earlier / name)
    return earlier


def open_journal(folder: Path) -> list[TuningTrial]:
    """Prepare the folder for more trials, and return the trials that it already has."""
    read_info(folder)
    # MetaSchedule cannot read a database at all if its last line is truncated.
    for name in (*DATABASE, _JOURNAL):
        Journal(folder / name, object).repair()
    return Journal(folder / _JOURNAL, TuningTrial).read()


def trials_of_others(results: Path, conditions: str) -> Iterator[tuple[str, list[TuningTrial]]]:
    """Each model that was tuned under the same conditions, with its trials."""
    for path in sorted((results / "tuning").glob(f"*/*/{_INFO}")):
        with contextlib.suppress(UsageError):  # another model's damaged folder is of no concern
            if (info := read_info(path.parent)) and info.conditions == conditions:
                yield info.model, Journal(path.with_name(_JOURNAL), TuningTrial).read()


def record_files(folder: Path) -> list[Path]:
    """The files that a build needs."""
    return [folder / name for name in (*DATABASE, _INFO) if (folder / name).is_file()]


def add_trial(folder: Path, trial: TuningTrial) -> None:
    Journal(folder / _JOURNAL, TuningTrial).append(trial)
