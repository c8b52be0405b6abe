"""Runs the model that the assessed one was quantised, converted or retrained from."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from tvm_harness.core.errors import UsageError
from tvm_harness.core.model import InputInfo, Manifest, ModelInfo, ModelSpec, Source
from tvm_harness.core.record import Record
from tvm_harness.core.reference import InputSet
from tvm_harness.steps.failures import Stop, step
from tvm_harness.steps.model_files import ModelFile, describe_model, open_model
from tvm_harness.steps.session import Session
from tvm_harness.steps.variations import raise_unless_judged
from tvm_harness.store.files import shown
from tvm_harness.wire import tensors
from tvm_harness.wire.tensors import Value
from tvm_harness.wire.words import format_shape
from tvm_harness.workers.log import Log
from tvm_harness.workers.reference.jobs import RunOriginal


class Original(Record, frozen=True):
    # As the user gave it.
    path: Path
    file: ModelFile
    # For each of its inputs, the place of the assessed model's.
    places: tuple[int, ...]
    # For each output of the assessed model that it has too, the place of its own.
    outputs: dict[str, int]


def open_original(session: Session, path: Path, assessed: ModelSpec) -> Original:
    """It refuses a model whose inputs or outputs do not match, before the work starts."""
    if not path.is_file():
        raise UsageError(f"--original={shown(path)}: there is no such file")
    spec = ModelSpec(path.stem, path.absolute(), path.stem, Manifest(source=Source(file=path.name)))
    with Log(spec.name, session.progress) as log, session.reference_worker(log) as worker:
        file = step(open_model)(session, spec, worker, log)
    ours = describe_model(session, assessed)
    if isinstance(file, Stop) or isinstance(ours, Stop):
        failure = next(each.failure for each in (file, ours) if isinstance(each, Stop))
        raise_unless_judged(failure)
        raise UsageError(failure.message)
    try:
        return Original(path, file, _input_places(file.info, ours), _output_places(file.info, ours))
    except UsageError as error:
        raise UsageError(f"--original={shown(path)}: {error}") from None


def outputs_of_original(
    session: Session, original: Original, input_sets: Sequence[InputSet], log: Log
) -> list[dict[str, Value]]:
    """For each input set, under the names of the assessed model's outputs."""
    with tempfile.TemporaryDirectory() as scratch, session.reference_worker(log) as worker:
        inputs = tuple(each.inputs for each in input_sets)
        files = tuple(Path(scratch, f"{n}.tensors") for n in range(len(inputs)))
        stop = step(worker.call)(RunOriginal(original.file.path, original.places, inputs, files))
        if stop is not None:
            raise UsageError(f"--original={shown(original.path)}: {stop.failure.message}")
        results = map(tensors.read, files)
        return [{name: each[at] for name, at in original.outputs.items()} for each in results]


def _input_places(theirs: ModelInfo, ours: ModelInfo) -> tuple[int, ...]:
    names, wanted = ([each.name for each in info.inputs] for info in (ours, theirs))
    if set(wanted) <= set(names):
        places = tuple(map(names.index, wanted))
    elif len(wanted) == len(names) and set(wanted).isdisjoint(names):
        places = tuple(range(len(names)))
    else:
        raise UsageError(f"it takes {', '.join(wanted)}, and the model takes {', '.join(names)}")
    for each, place in zip(theirs.inputs, places, strict=True):
        _check_input(each, ours.inputs[place])
    return places


def _check_input(theirs: InputInfo, ours: InputInfo) -> None:
    """Integers cannot stand in for floats, since their scale is unknown."""
    fits = ("float" in theirs.dtype) == ("float" in ours.dtype)
    if theirs.dims is not None and ours.dims is not None:
        pairs = zip(theirs.dims, ours.dims, strict=False)
        fixed = [(a, b) for a, b in pairs if isinstance(a, int) and isinstance(b, int)]
        fits = fits and len(theirs.dims) == len(ours.dims) and all(a == b for a, b in fixed)
    if not fits:
        its, own = (f"{each.dtype}{format_shape(each.dims or ())}" for each in (theirs, ours))
        raise UsageError(f"its input {theirs.name!r} is {its}, and the model's is {own}")


def _output_places(theirs: ModelInfo, ours: ModelInfo) -> dict[str, int]:
    if shared := [name for name in ours.outputs if name in theirs.outputs]:
        return {name: theirs.outputs.index(name) for name in shared}
    if len(theirs.outputs) != len(ours.outputs):
        its, own = (", ".join(info.outputs) for info in (theirs, ours))
        raise UsageError(f"it gives {its}, and the model gives {own}")
    return {name: place for place, name in enumerate(ours.outputs)}
