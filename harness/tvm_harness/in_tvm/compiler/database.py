"""Applies a MetaSchedule database, and rejects one that TVM would misapply or silently ignore."""

import importlib
import json
import sys
import tempfile
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import tvm
from tvm import IRModule, relax
from tvm.target import Target

from tvm_harness.in_tvm.compiler.kernel_calls import scheduled_kernels
from tvm_harness.in_tvm.fast.rules import ScheduleRules
from tvm_harness.wire.build_spec import IS_SCHEDULED
from tvm_harness.wire.worker_errors import Cause, JobError

T = TypeVar("T")
_INTRINSICS = "tvm.s_tir.tensor_intrin"
_WORKLOADS, _RECORDS = "database_workload.json", "database_tuning_record.json"
# MetaSchedule stores a trial that failed as a record of this many seconds.
_FAILED_SECONDS = 1e9


def with_intrinsics(action: Callable[[], T]) -> T:
    """Importing TVM's tensor intrinsics takes half a minute, so it is done only on demand."""
    if _INTRINSICS in sys.modules:
        return action()
    sys.modules[_INTRINSICS] = types.ModuleType(_INTRINSICS)
    try:
        return action()
    except (ValueError, RuntimeError) as error:
        if "TensorIntrin" not in str(error):
            raise
    finally:
        # DLight imports parts of the real package later.
        del sys.modules[_INTRINSICS]
    importlib.import_module(_INTRINSICS)
    return action()


def apply_database(
    module: IRModule, target: Target, folder: str, rules: ScheduleRules | None
) -> IRModule:
    """`rules` are given if the records are for the kernels of `fast`."""
    from tvm.s_tir import meta_schedule

    with tempfile.TemporaryDirectory() as copy:
        count = _copy_valid_records(Path(folder), Path(copy), target)
        before = scheduled_kernels(module)

        def apply() -> IRModule:
            with meta_schedule.database.JSONDatabase(work_dir=copy) as database:
                if rules:
                    return _replay_for_rules(module, database, target, rules)
                return relax.transform.MetaScheduleApplyDatabase()(module)

        try:
            module = with_intrinsics(apply)
        except (ValueError, RuntimeError, TypeError, KeyError) as error:
            cause = str(error).strip().splitlines()[-1][-160:]
            raise _stale(folder, f"this TVM cannot read or replay it ({cause})") from None
    if not scheduled_kernels(module) - before:
        raise _stale(folder, f"none of its records for {count} kernels fits a kernel of this model")
    return module


def _replay_for_rules(
    module: IRModule,
    database: "tvm.s_tir.meta_schedule.Database",
    target: Target,
    rules: ScheduleRules,
) -> IRModule:
    """A record names the plain kernel, but only the rules that made it know how to apply it."""
    from tvm.s_tir.meta_schedule.tune_context import _normalize_mod

    module = module.clone()
    for name, kernel in module.functions_items():
        if not isinstance(kernel, tvm.tirx.PrimFunc):
            continue
        record = database.query_tuning_record(_normalize_mod(kernel), target, name.name_hint)
        if record and (schedule := rules.replay(kernel, target, record.trace)):
            module[name] = schedule.mod["main"].with_attr(IS_SCHEDULED, True)
    return module


def check_target(folder: Path, target: Target) -> None:
    wanted = json.loads(str(target))
    for record in _json_lines(folder / _RECORDS, _is_record):
        if record[1][2] and not _are_same_targets(record[1][2], wanted):
            theirs = _target_identity(record[1][2])
            ours = _target_identity(wanted)
            text = f"{folder}: the database was tuned for another target: {theirs}, not {ours}"
            raise JobError(Cause.BAD_INPUT, text, "tune for this target with `tvm-harness tune`")


def open_database(folder: Path) -> "tvm.s_tir.meta_schedule.Database":
    from tvm.s_tir import meta_schedule

    try:
        return meta_schedule.database.JSONDatabase(work_dir=str(folder))
    except (ValueError, RuntimeError, TypeError, KeyError):
        text = f"{folder}: this TVM cannot read the database, which is stale or damaged"
        raise JobError(Cause.BAD_INPUT, text, "move it away, and tune again") from None


def _copy_valid_records(folder: Path, copy: Path, target: Target) -> int:
    """Return how many kernels have a valid record. The user's files are not modified."""
    check_target(folder, target)
    if not (folder / _RECORDS).exists():
        text = f"{folder}: there is no tuning database"
        raise JobError(Cause.BAD_INPUT, text, "make one with `tvm-harness tune`")
    records = [
        r
        for r in _json_lines(folder / _RECORDS, _is_record)
        if r[1][1] and max(r[1][1]) < _FAILED_SECONDS
    ]
    if not records:
        text = f"{folder}: the database has no valid record, so every trial of its tuning failed"
        raise JobError(Cause.BAD_INPUT, text, "`tvm-harness tune` shows why")
    workloads = _json_lines(folder / _WORKLOADS, _is_workload)
    for name, lines in ((_WORKLOADS, workloads), (_RECORDS, records)):
        (copy / name).write_text("".join(json.dumps(line) + "\n" for line in lines))
    return len({record[0] for record in records})


def _json_lines(path: Path, is_valid: Callable[[Any], bool]) -> list[Any]:
    """It ignores a last line that an interruption truncated."""
    lines = path.read_bytes().splitlines() if path.exists() else []
    parsed = []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            value = json.loads(line)
        except ValueError:
            if number == len(lines):
                break
            value = None
        if not is_valid(value):
            text = f"{path}: line {number} is damaged"
            raise JobError(
                Cause.BAD_INPUT, text, "restore the file, or move it away and tune again"
            )
        parsed.append(value)
    return parsed


def _is_record(value: Any) -> bool:
    """The index of its workload, then its trace, its times, its target and its arguments."""
    match value:
        case [int(), [list(), list() | None as seconds, dict() | None, _]]:
            return all(isinstance(each, int | float) for each in seconds or ())
    return False


def _is_workload(value: Any) -> bool:
    """A hash, and the serialised kernel."""
    match value:
        case [str(), str()]:
            return True
    return False


def _are_same_targets(first: dict[str, Any], second: dict[str, Any]) -> bool:
    """A target that names its CPU may leave out the architecture, which `native` always gives."""
    names_cpu = first.get("mcpu", "generic") != "generic"
    if names_cpu and ("mtriple" not in first or "mtriple" not in second):
        first, second = (each | {"mtriple": ""} for each in (first, second))
    return _target_identity(first) == _target_identity(second)


def _target_identity(target: dict[str, Any]) -> str:
    machine = str(target.get("mtriple", "")).split("-")[0]
    parts = (target.get("kind"), machine, target.get("mcpu"), target.get("arch"))
    # `native` turns off the features that a CPU hides. A schedule is valid without them too.
    added = sorted(name for name in target.get("mattr", []) if not name.startswith("-"))
    return " ".join(str(part) for part in (*parts, *added) if part)


def _stale(folder: str, cause: str) -> JobError:
    why = "this happens when TVM, the model or its sizes change; tune it again"
    return JobError(Cause.BAD_INPUT, f"{folder}: the database is stale: {cause}", why)
