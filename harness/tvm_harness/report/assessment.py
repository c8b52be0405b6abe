"""Describes the result of `assess` in words."""

from pathlib import Path

from tabulate import tabulate

from tvm_harness.core.assessment import Assessment, Blocker, LevelTrial
from tvm_harness.core.case import level_label, place_of
from tvm_harness.core.units import format_bytes, format_factor, format_seconds
from tvm_harness.inputs.sizes import dim_option
from tvm_harness.report.evidence import unchecked_section
from tvm_harness.store.files import shown
from tvm_harness.wire.words import plural, shortened, some_of

_MODE_NAMES = {None: "as it is", "bind": "shapes bound", "inline": "inlined", "fold": "folded"}
_MAX_KERNELS, _MAX_NODES, _MAX_LINE_LENGTH = 3, 4, 200


def headline_of(found: Assessment) -> str:
    place = " ".join(place_of(found.device, found.target))
    if found.verdict == "blocked":
        return f"{found.name} is blocked on {place}, by {plural(len(found.blockers), 'cause')}"
    mode = f"--prepare={found.prepare} " if found.prepare else ""
    how = f"with {mode}--opt-level={found.opt_level}"
    if found.verdict == "unverified":
        return f"{found.name} is unverified on {place}: too little was checked {how}"
    return f"{found.name} is ready on {place}, {how}"


def describe_assessment(found: Assessment) -> str:
    head = [headline_of(found)]
    if found.dims:
        guessed = (
            ", which is a guess; give your own sizes for meaningful times"
            if found.was_guessed
            else ""
        )
        head.append(f"  sizes   {dim_option(found.dims)}{guessed}")
    head += [f"  limit   {text}" for text in found.limits]
    head += [f"  note    {text}" for text in found.notes]
    head += [f"  warning {text}" for text in found.warnings]
    modes, said = [], None
    for mode in found.failed_ways:
        lines = [
            mode.headline,
            mode.message,
            *([f"shape lost: {mode.lost_shape}"] if mode.lost_shape else []),
        ]
        modes.append(
            f"  {_MODE_NAMES[mode.prepare]}: "
            + "\n    ".join(["the same"] if lines == said else lines)
        )
        said = lines
    if found.verdict != "blocked":
        modes.append(f"  {_MODE_NAMES[found.prepare]}: passes")
    parts = ["\n".join(head), "\n".join(["Tried", *modes]) if found.failed_ways else ""]
    parts += [unchecked_section(found.unchecked), *map(_blocker, found.blockers)]
    if found.symbolic_blockers:
        parts += ["With symbolic sizes, it is blocked by:", *map(_blocker, found.symbolic_blockers)]
    if found.unexamined:
        parts.append(f"There may be more: {found.unexamined}.")
    parts += [_levels(found) if found.levels else "", _next_steps(found)]
    paths = {"model": found.model, "script": found.script, "manifest": found.manifest}
    paths["records"] = found.records
    rows = {name: shown(Path(path)) for name, path in paths.items() if path} | found.own_files.rows
    parts.append("\n".join(f"{name:<9} {text}" for name, text in rows.items()))
    return "\n\n".join(filter(None, parts))


def _blocker(blocker: Blocker) -> str:
    where = f" at {plural(len(blocker.nodes), 'node')}" if blocker.nodes else ""
    lines = [f"{blocker.operator or 'The model'}: {blocker.outcome}{where}"]
    lines += [shortened(line, _MAX_LINE_LENGTH) for line in blocker.message.splitlines()]
    if blocker.lost_shape:
        lines.append(f"shape lost: {blocker.lost_shape}")
    if blocker.nodes:
        lines.append(some_of(blocker.nodes, _MAX_NODES))
    return "\n  ".join(lines)


def _levels(found: Assessment) -> str:
    passing = [trial for trial in found.levels if trial.kernels is not None]
    columns = [
        "level",
        "kernels",
        f"time on {found.processors}",
        "99% interval",
        "against the fastest",
        "memory",
    ]
    if found.onnxruntime_seconds:
        columns.append("onnxruntime")
    columns = columns[:2] if found.untimed else columns
    rows = [_row(trial, found.onnxruntime_seconds)[: len(columns)] for trial in passing]
    lines = [tabulate(rows, columns, disable_numparse=True)]
    lines += [f"{level_label(t.opt_level)}: {t.message}" for t in found.levels if t not in passing]
    if found.untimed:
        likeliest = "the level that is usually the fastest"
        if str(found.opt_level).isdigit():
            likeliest = "the level with the fewest kernels"
        lines.append(f"Nothing was timed, so it is {likeliest}: {found.untimed}.")
    elif choice := _close_choice(found):
        lines.append(choice)
    if total := sum(layer.seconds for layer in found.layers):
        lines += ["", "Slowest layers"]
        lines += [f"  {x.seconds / total:4.0%}  {x.label}" for x in found.layers[:_MAX_KERNELS]]
    elif total := sum(found.kernels.values()):
        slowest = list(found.kernels.items())[:_MAX_KERNELS]
        lines += ["", "Slowest kernels"]
        lines += [f"  {seconds / total:4.0%}  {name}" for name, seconds in slowest]
    return "\n".join(lines)


def _close_choice(found: Assessment) -> str | None:
    """Why the level was chosen, if the times alone did not decide."""
    close = [t for t in found.levels if t.standing in ("tie", "undecided") and t.same_as is None]
    chosen = next((trial for trial in close if trial.opt_level == found.opt_level), None)
    if chosen is None:
        return None
    *names, last = (level_label(trial.opt_level) for trial in close)
    others = [trial.kernels or 0 for trial in close if trial is not chosen]
    if found.records:
        why = ", because it is tuned"
    elif (chosen.kernels or 0) < min(others, default=0):
        why = ", because it has the fewest kernels"
    else:
        why = ""
    levels, choice = f"{', '.join(names)} and {last}", f"{level_label(chosen.opt_level)} is chosen"
    if all(trial.standing == "tie" for trial in close):
        return f"{levels} tie. {choice}{why}."
    return (
        f"The order of {levels} is undecided; a larger latency.budget may settle it. {choice}{why}."
    )


def _row(trial: LevelTrial, theirs: float | None) -> list[str]:
    twin = "" if trial.same_as is None else f" ={level_label(trial.same_as)}"
    cells = [level_label(trial.opt_level) + twin, str(trial.kernels)]
    if (seconds := trial.seconds) is None:
        return cells
    if trial.is_rough:
        factor = f"about {format_factor(seconds.value / theirs)}" if theirs else ""
        return [
            *cells,
            f"about {format_seconds(seconds.value)}",
            "not timed",
            "far behind",
            "",
            factor,
        ]
    memory = trial.peak_memory if trial.run_memory is None else trial.run_memory
    return [
        *cells,
        format_seconds(seconds.value),
        f"{format_seconds(seconds.low)} to {format_seconds(seconds.high)}",
        f"{trial.standing}, {trial.ratio}" if trial.ratio else str(trial.standing),
        "" if memory is None else format_bytes(max(memory, 0)),
        format_factor(seconds.value / theirs) if theirs else "",
    ]


def _next_steps(found: Assessment) -> str:
    lines = [f"{'tried' if each.was_tried else 'a guess':<7}  {each.text}" for each in found.advice]
    return "\n  ".join(["Next", *lines]) if lines else ""
