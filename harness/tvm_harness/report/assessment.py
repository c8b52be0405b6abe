"""Describes the result of `assess` in words."""

from pathlib import Path

from tvm_harness.core.assessment import Assessment, Blocker
from tvm_harness.core.case import level_label, place_of
from tvm_harness.inputs.sizes import dim_option
from tvm_harness.report.accuracy import error_table
from tvm_harness.report.documents import Document, Table
from tvm_harness.report.evidence import unchecked_section
from tvm_harness.report.latency_tables import PEERS, latency_table
from tvm_harness.store.files import shown
from tvm_harness.wire.words import plural, shortened, some_of

_MODE_NAMES = {
    None: "as it is",
    "inline": "inlined",
    "repair": "sizes repaired",
    "bind": "shapes bound",
    "fold": "folded",
}
_COLUMNS = ("on", "median", "95% interval", PEERS, "against the fastest", "memory")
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


def describe_assessment(found: Assessment) -> Document:
    parts: list[str | Table] = [_modes_tried(found), unchecked_section(found.unchecked)]
    parts += map(_blocker, found.blockers)
    if found.symbolic_blockers:
        parts += ["With symbolic sizes, it is blocked by:", *map(_blocker, found.symbolic_blockers)]
    if found.unexamined:
        parts.append(f"There may be more: {found.unexamined}.")
    if found.levels:
        parts += [_level_table(found), _about_the_levels(found), *_accuracy(found), _slowest(found)]
    parts += [_next_steps(found), _files(found)]
    return Document(headline_of(found), _details(found), parts)


def _details(found: Assessment) -> list[str]:
    lines = []
    if found.dims:
        sizes = dim_option(found.dims)
        if found.was_guessed:
            sizes += ", which is a guess; give your own sizes for meaningful times"
        lines.append(f"  sizes   {sizes}")
    lines += [f"  limit   {text}" for text in found.limits]
    lines += [f"  note    {text}" for text in found.notes]
    lines += [f"  warning {text}" for text in found.warnings]
    return lines


def _modes_tried(found: Assessment) -> str:
    if not found.failed_ways:
        return ""
    lines = ["Tried"]
    previous = None
    for mode in found.failed_ways:
        failure = [mode.headline, mode.message]
        if mode.lost_shape:
            failure.append(f"shape lost: {mode.lost_shape}")
        text = "the same" if failure == previous else "\n    ".join(failure)
        lines.append(f"  {_MODE_NAMES[mode.prepare]}: {text}")
        previous = failure
    if found.verdict != "blocked":
        lines.append(f"  {_MODE_NAMES[found.prepare]}: passes")
    return "\n".join(lines)


def _files(found: Assessment) -> str:
    paths = {
        "library": found.library,
        "loader": found.loader,
        "model": found.model,
        "script": found.script,
        "manifest": found.manifest,
        "records": found.records,
    }
    rows = {name: shown(Path(path)) for name, path in paths.items() if path} | found.own_files.rows
    if found.checked_loaders:
        rows["loader"] += f" (checked from {' and '.join(found.checked_loaders)})"
    return "\n".join(f"{name:<9} {text}" for name, text in rows.items())


def _blocker(blocker: Blocker) -> str:
    where = f" at {plural(len(blocker.nodes), 'node')}" if blocker.nodes else ""
    lines = [f"{blocker.operator or 'The model'}: {blocker.outcome}{where}"]
    lines += [shortened(line, _MAX_LINE_LENGTH) for line in blocker.message.splitlines()]
    if blocker.lost_shape:
        lines.append(f"shape lost: {blocker.lost_shape}")
    if blocker.nodes:
        lines.append(some_of(blocker.nodes, _MAX_NODES))
    return "\n  ".join(lines)


def _level_table(found: Assessment) -> Table:
    passing = [trial for trial in found.levels if trial.kernels is not None]
    labels = []
    for trial in passing:
        name = level_label(trial.opt_level)
        if trial.same_as is not None:
            name += f" ={level_label(trial.same_as)}"
        labels.append([name, str(trial.kernels)])
    return latency_table(Table(["level", "kernels"], labels), passing, _COLUMNS)


def _about_the_levels(found: Assessment) -> str:
    failed = [trial for trial in found.levels if trial.kernels is None]
    lines = [f"{level_label(trial.opt_level)}: {trial.message}" for trial in failed]
    if found.untimed:
        likeliest = "the level that is usually the fastest"
        if str(found.opt_level).isdigit():
            likeliest = "the level with the fewest kernels"
        lines.append(f"Nothing was timed, so it is {likeliest}: {found.untimed}.")
    elif choice := _close_choice(found):
        lines.append(choice)
    return "\n".join(lines)


def _accuracy(found: Assessment) -> list[str | Table]:
    if not found.errors:
        return []
    against = {"onnxruntime": found.errors, str(found.original): found.errors_to_original or {}}
    return [f"Accuracy, on {found.samples}", error_table(against)]


def _slowest(found: Assessment) -> str:
    title = "Slowest layers"
    times = [(layer.label, layer.seconds) for layer in found.layers]
    if not any(seconds for _, seconds in times):
        title = "Slowest kernels"
        times = list(found.kernels.items())
    if not (total := sum(seconds for _, seconds in times)):
        return ""
    lines = [f"  {seconds / total:4.0%}  {name}" for name, seconds in times[:_MAX_KERNELS]]
    return "\n".join([title, *lines])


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
    levels = f"{', '.join(names)} and {last}"
    choice = f"{level_label(chosen.opt_level)} is chosen"
    if all(trial.standing == "tie" for trial in close):
        return f"{levels} tie. {choice}{why}."
    return (
        f"The order of {levels} is undecided; a larger latency.budget may settle it. {choice}{why}."
    )


def _next_steps(found: Assessment) -> str:
    lines = [f"{'tried' if each.was_tried else 'a guess':<7}  {each.text}" for each in found.advice]
    return "\n  ".join(["Next", *lines]) if lines else ""
