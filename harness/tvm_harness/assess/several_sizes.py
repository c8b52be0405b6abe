"""Runs a symbolic build that has passed at a few other sizes, with generated inputs."""

from collections.abc import Iterator

from msgspec.structs import replace

from tvm_harness.assess.description import interface_of
from tvm_harness.core.model import InputRule, ModelSpec
from tvm_harness.inputs.sizes import symbols
from tvm_harness.steps.other_sizes import ONES, PRIME_SIZES, first_accepted, sizes_near, spread_over
from tvm_harness.steps.prepare import PreparedModel
from tvm_harness.steps.session import Session
from tvm_harness.steps.variations import Variation, vary


def at_other_sizes(session: Session, passed: Variation) -> Iterator[Variation]:
    """Sizes of 1, sizes that no vector divides, and an empty cache. It is lazy."""
    model = passed.model
    if not model.is_symbolic:
        return
    case = replace(passed.case, model=_without_given_inputs(passed.case.model, model))
    project = session.config.project
    project = replace(project, settings=replace(project.settings, input_sets=1))
    session = replace(session, config=replace(session.config, project=project))
    searches = [
        sizes_near(session, case, model, [spread_over(model, row)]) for row in (ONES, PRIME_SIZES)
    ]
    own = {name: model.dims[name] for name in spread_over(model, ONES)}
    searches += [iter([own | {name: 0}]) for name in interface_of(session, passed).may_be_zero]
    seen = [each.shapes for each in model.input_sets]
    for candidates in searches:
        found = first_accepted(session, case, model, candidates)
        if found and (shapes := found[1].input_sets[0].shapes) not in seen:
            seen.append(shapes)
            yield vary(session, found[0])


def _without_given_inputs(spec: ModelSpec, model: PreparedModel) -> ModelSpec:
    """The user's values have the sizes that were already checked."""
    symbolic = {each.name for each in model.original.info.inputs if symbols([each])}
    rules = {
        name: InputRule(shape=rule.shape, range=rule.range) if name in symbolic else rule
        for name, rule in spec.manifest.inputs.items()
    }
    return replace(spec, manifest=replace(spec.manifest, inputs=rules), has_input_sets=False)
