"""Writes the commands that repeat a case, ready to paste into a shell."""

import shlex
from pathlib import Path

from msgspec.structs import replace

from tvm_harness.core.case import Case
from tvm_harness.core.settings import DEFAULT_TARGETS
from tvm_harness.matrix.options import Options, flag_of
from tvm_harness.store.files import shown
from tvm_harness.wire.runs import THREADS_VARIABLE

_FORWARDED_OPTIONS = (
    "tuning_db",
    "baseline_python",
    "rpc_tracker",
    "rpc_key",
    "rpc_server",
    "tvm_python",
    "peer_python",
    "results",
    "case_timeout",
    "memory_limit",
    "input_seed",
    "compile_only",
)


def repeat_command(
    options: Options, case: Case, test_file: str | None = None, is_timed: bool = False
) -> str:
    if test_file is not None:
        return _line(["pytest", test_file, f"--model={_model(case)}"], options, case)
    return _line(
        ["tvm-harness", "check", _argument(case), *(["--latency"] if is_timed else [])],
        options,
        case,
    )


def shrink_command(options: Options, case: Case) -> str:
    return _line(["tvm-harness", "triage", _argument(case)], options, case)


def slowdown_command(options: Options, case: Case, faster_level: str) -> str:
    return f"{shrink_command(options, case)} {shlex.quote(f'--slower-than={faster_level}')}"


def upgrade_command(options: Options, case: Case, old_python: str) -> str:
    new = [f"--to={options.tvm_python}"] if options.tvm_python else []
    start = ["tvm-harness", "upgrade", _argument(case), f"--from={old_python}", *new]
    return _line(start, replace(options, tvm_python=None), case)


def assess_command(options: Options, case: Case) -> str:
    taken = replace(options, compile_only=False, baseline_python=None)
    as_it_is = replace(case, prepare=case.model.manifest.prepare)
    return _line(["tvm-harness", "assess", _argument(case)], taken, as_it_is, has_level=False)


def tune_command(options: Options, case: Case) -> str:
    return _line(["tvm-harness", "tune", _argument(case)], options, case, has_level=False)


def with_threads(command: str, threads: int | None) -> str:
    """A race may depend on the number of threads, which differs between machines."""
    return f"env {THREADS_VARIABLE}={threads} {command}" if threads else command


def place_options(options: Options, case: Case) -> list[str]:
    words = []
    if case.device.name != "local" and (options.device or case.device.preset):
        words.append(f"--device={case.device.name}")
    defaults = (*DEFAULT_TARGETS, case.device.target)
    is_usual = case.target.text in defaults and not case.model.manifest.targets
    if options.target or not is_usual:
        words.append(f"--target={case.target.text}")
    if options.threads and case.device.threads:
        words.append(f"--threads={case.device.threads}")
    return words


def forwarded_options(options: Options) -> list[str]:
    words = []
    for name in _FORWARDED_OPTIONS:
        value = getattr(options, name)
        if value is not None and value is not False:
            words.append(flag_of(name) if value is True else f"{flag_of(name)}={value}")
    return words


def _line(start: list[str], options: Options, case: Case, has_level: bool = True) -> str:
    words = [*start, *place_options(options, case)]
    if has_level:
        words.append(f"--opt-level={case.level.name}")
    dims = [f"{name}={size}" for name, size in case.sizes.dims.items()]
    has_sets = bool(case.model.manifest.sizes)
    words += [f"--sizes={','.join(dims)}"] if has_sets else [f"--dim={dim}" for dim in dims]
    words += [f"--shape={n}={','.join(map(str, s))}" for n, s in case.sizes.shapes.items()]
    if case.prepare != case.model.manifest.prepare:
        words.append(f"--prepare={case.prepare}")
    return shlex.join([*words, *forwarded_options(options)])


def _argument(case: Case) -> str:
    name = _model(case)
    return f"--model={name}" if name.startswith("-") else name


def _model(case: Case) -> str:
    if "/" not in case.model.key:
        return case.model.name
    path = shown(case.model.path)
    return f"./{path}" if path.startswith("-") and not Path(path).is_absolute() else path
