"""The options that pytest and the command line share."""

import argparse
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import msgspec

from tvm_harness.core.errors import UsageError
from tvm_harness.core.model import PREPARE_MODES
from tvm_harness.core.record import Record
from tvm_harness.core.settings import DEFAULT_LEVELS, DEFAULT_TARGETS


class Options(Record, frozen=True):
    """The command-line options. Those that are unset come from the settings."""

    target: tuple[str, ...] = ()
    opt_level: tuple[str, ...] = ()
    model: tuple[str, ...] = ()
    dim: tuple[str, ...] = ()
    shape: tuple[str, ...] = ()
    sizes: tuple[str, ...] = ()
    prepare: str | None = None
    device: tuple[str, ...] = ()
    rpc_tracker: str | None = None
    rpc_key: str | None = None
    rpc_server: str | None = None
    results: str | None = None
    update_expectations: bool = False
    update_baseline: bool = False
    baseline_python: str | None = None
    shard: str | None = None
    tuning_db: str | None = None
    compile_only: bool = False
    tvm_python: str | None = None
    peer_python: str | None = None
    no_cache: bool = False
    nightly: bool = False
    case_timeout: float | None = None
    memory_limit: str | None = None
    input_seed: int | None = None
    jobs: int | None = None
    threads: tuple[str, ...] = ()
    # Set by pytest-benchmark's --benchmark-disable.
    no_timing: bool = False
    operator: tuple[str, ...] = ()


def positive(text: str) -> float:
    if not 0 < float(text) < float("inf"):
        raise argparse.ArgumentTypeError(f"{text} is not a positive number")
    return float(text)


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number of 1 or more")
    return int(text)


def _many(metavar: str, text: str) -> dict[str, Any]:
    return {"action": "append", "metavar": metavar, "help": text}


def _one(metavar: str, text: str, **more: Any) -> dict[str, Any]:
    return {"metavar": metavar, "help": text, **more}


def _flag(text: str) -> dict[str, Any]:
    return {"action": "store_true", "help": text}


_OPTIONS = {
    "target": _many("TARGET", "llvm, native, cuda, a TVM tag, JSON or an old-style string"),
    "opt_level": _many("LEVEL", "0 to 3, fast, or a pipeline's name"),
    "threads": _many("N[,N...]", "the CPU threads of TVM's runtime, and of onnxruntime beside it"),
    "model": _many("MODEL", "a zoo name, a glob, a tag, a path or a known defect's name"),
    "operator": _many("NAME", "only the models that have this ONNX operator"),
    "dim": _many("NAME=N", "a size for a symbolic dimension, which stays symbolic in the build"),
    "shape": _many("INPUT=1,3,H,W", "an input's whole shape, bound in the build"),
    "sizes": _many("NAME=N,...", "one set of symbolic sizes; each set is a case of its own"),
    "prepare": _one(
        "MODE",
        "rewrite the model first: inline functions, repair sizes, bind shapes, or fold constants",
        choices=PREPARE_MODES,
    ),
    "device": _many("NAME", "a device in the settings, a preset, or loopback (default local)"),
    "rpc_tracker": _one("HOST:PORT", "an RPC tracker; also TVM_TRACKER_HOST and TVM_TRACKER_PORT"),
    "rpc_key": _one("KEY", "the device's key; also TVM_TRACKER_KEY"),
    "rpc_server": _one("HOST:PORT", "an RPC server that has no tracker"),
    "results": _one("DIR", "where expectations, baselines and runs are kept (default results/)"),
    "update_expectations": _flag("accept the failures and passes that this run sees"),
    "update_baseline": _flag("record this run's timings as the baselines"),
    "baseline_python": _one("PATH", "the Python under whose TVM the baselines' builds are run"),
    "shard": _one("I/N", "run one shard of the cases, split by their recorded durations"),
    "tuning_db": _one("DIR", "the MetaSchedule database of the level `tuned`"),
    "compile_only": _flag("build, and do not run"),
    "tvm_python": _one("PATH", "the Python whose TVM is tested, or a checkout of TVM"),
    "peer_python": _one(
        "PATH", "a Python with onnxruntime-gpu, which CUDA builds are timed beside"
    ),
    "no_cache": _flag("build everything again"),
    "nightly": _flag("add the full-size models and the opt-in suites; fail on a missing model"),
    "case_timeout": _one("SECONDS", "the time limit of one step (default 600)", type=positive),
    "memory_limit": _one(
        "SIZE", "the memory limit of one worker, such as 8G (default: half the memory)"
    ),
    "input_seed": _one("N", "the seed of generated inputs (default 0)", type=int),
    "jobs": _one(
        "N",
        "how many cases run at once (default: as many as the cores and the memory allow)",
        type=_count,
    ),
}
# pytest uses -n instead of --jobs.
_USUAL = [name for name in _OPTIONS if name != "jobs"]

# For the commands that need no baseline and no expectation, and run what they build.
ONE_BUILD = (
    *("target", "opt_level", "model", "dim", "shape", "sizes", "prepare", "tuning_db"),
    *("device", "rpc_tracker", "rpc_key", "rpc_server", "results", "no_cache", "jobs"),
    *("case_timeout", "memory_limit", "input_seed", "threads"),
)
# These affect only a run that is stored and compared with earlier ones.
FOR_STORED_RUNS = ("update_expectations", "update_baseline", "baseline_python", "shard")


def all_but(*names: str) -> list[str]:
    """The usual options, for a command that cannot honour these."""
    return [name for name in _USUAL if name not in names]


def flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"


class Defaults(Record, frozen=True):
    """What a command builds if neither an option, the settings nor a manifest says."""

    targets: tuple[str, ...] = DEFAULT_TARGETS
    levels: tuple[int | str, ...] = DEFAULT_LEVELS


def add_options(
    add: Callable[..., object], names: Iterable[str] = _USUAL, defaults: Defaults | None = None
) -> None:
    """`add` is argparse's `add_argument` or pytest's `addoption`."""
    defaults = defaults or Defaults()
    shown = {"target": defaults.targets, "opt_level": defaults.levels}
    for name in names:
        how = dict(_OPTIONS[name])
        if name in shown:
            how["help"] += f" (default {','.join(map(str, shown[name]))})"
        add(flag_of(name), dest=f"harness_{name}", **how)


def read_options(namespace: argparse.Namespace) -> Options:
    values = {name: getattr(namespace, f"harness_{name}", None) for name in _OPTIONS}
    return msgspec.convert({k: v for k, v in values.items() if v is not None}, Options)


def results_option(words: Sequence[str]) -> Options:
    """Read only --results, from a command line that may be otherwise invalid."""
    return Options(results=[None, *_values_given(words)["results"]][-1])


def refuse_repeats(words: Sequence[str]) -> None:
    """Reject an option that is given twice. argparse would silently keep the last value."""
    for name, values in _values_given(words).items():
        if len(set(values)) > 1:
            given = " and ".join(dict.fromkeys(values))
            raise UsageError(f"{flag_of(name)} takes one value, and was given {given}")


def _values_given(words: Sequence[str]) -> dict[str, list[str]]:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for name, how in _OPTIONS.items():
        if "action" not in how:
            parser.add_argument(flag_of(name), action="append", nargs="?", const="", default=[])
    return vars(parser.parse_known_args(words)[0])


def split_words(texts: Iterable[str]) -> list[str]:
    return [word.strip() for text in texts for word in text.split(",") if word.strip()]
