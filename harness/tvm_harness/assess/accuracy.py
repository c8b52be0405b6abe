"""Says how far the chosen build's outputs are from onnxruntime's, and from the original's."""

from collections.abc import Sequence

from msgspec.structs import replace

from tvm_harness.assess.checked_runs import CheckedSet
from tvm_harness.assess.original import Original, outputs_of_original
from tvm_harness.compare.output_errors import comparable_outputs, errors_of
from tvm_harness.core.assessment import Assessment
from tvm_harness.steps.session import Session
from tvm_harness.steps.variations import Variation
from tvm_harness.store.files import shown
from tvm_harness.store.input_sets import input_files
from tvm_harness.wire import tensors
from tvm_harness.wire.words import plural, some_of

_MOST_NAMED = 4


def with_errors(
    session: Session,
    found: Assessment,
    best: Variation,
    checked: Sequence[CheckedSet],
    original: Original | None,
) -> Assessment:
    """The extra input sets are left out, since their values are extreme on purpose."""
    spec, every_name = best.case.model, best.model.criteria.names
    samples = [each for each in checked if not each.input_set.is_added]
    ours = [dict(zip(every_name, each.runs[-1].outputs, strict=False)) for each in samples]
    stored = (tensors.read(each.input_set.expected) for each in samples)
    expected = [dict(zip(every_name, values, strict=False)) for values in stored]
    names = comparable_outputs(best.model.criteria)
    are_given = input_files(spec) or any(
        r.values is not None for r in spec.manifest.inputs.values()
    )
    found = replace(
        found,
        errors=errors_of(names, list(zip(ours, expected, strict=True))),
        samples=f"your {plural(len(samples), 'input set')}" if are_given else "generated inputs",
    )
    if original is None:
        return found
    with session.log_for(best.case) as log:
        theirs = outputs_of_original(session, original, [each.input_set for each in samples], log)
    errors = errors_of(names, list(zip(ours, theirs, strict=True)))
    found = replace(found, original=shown(original.path), errors_to_original=errors)
    if lacking := [name for name in found.errors if name not in errors]:
        text = f"the original has no output of the same shape for {some_of(lacking, _MOST_NAMED)}"
        found = replace(found, warnings=(*found.warnings, text))
    return found
