"""Checks a model with symbolic dimensions at several sizes, with symbolic and with fixed builds."""

from msgspec.structs import replace

from tvm_harness.core.case import NATIVE, Case, Sizes, Target
from tvm_harness.core.device import DeviceSpec
from tvm_harness.core.evidence import Part, Unchecked
from tvm_harness.core.model import ModelSpec
from tvm_harness.core.result import Failure, Outcome
from tvm_harness.inputs.sizes import symbols
from tvm_harness.matrix.matrix import THIS_CPU, Matrix, Selection
from tvm_harness.steps.failures import Stop
from tvm_harness.steps.model_files import describe_model
from tvm_harness.steps.observation import Observation
from tvm_harness.steps.observe import observe
from tvm_harness.steps.other_sizes import (
    ODD_SIZES,
    ONES,
    PRIME_SIZES,
    USUAL_SIZES,
    first_accepted,
    sizes_near,
    spread_over,
)
from tvm_harness.steps.prepare import PreparedModel, prepare
from tvm_harness.steps.session import Session
from tvm_harness.suites.suite import Suite
from tvm_harness.workers.log import Log

_SIZES = (ONES, ODD_SIZES, PRIME_SIZES, USUAL_SIZES)
_QUICK_TO_READ = 16 * 2**20


def _select(session: Session, matrix: Matrix, usual: Selection) -> Selection:
    """It uses only this machine's CPU: the check does not depend on the target, and needs many
    builds.
    """
    levels = usual.levels
    if not matrix.options.opt_level:
        # Tuning records fit only the sizes at which they were made.
        levels = [level for level in levels if not level.applies_database]
        levels = levels if matrix.has_stated_levels else levels[:1] + levels[-1:]
    places = [THIS_CPU]
    if matrix.own.targets and not matrix.options.target:
        places = [place for place in usual.places if _is_this_cpu(*place)] or places
    models = [
        # This suite chooses its own sizes, so a manifest's other sets of sizes would add nothing.
        replace(spec, manifest=replace(spec.manifest, sizes=spec.manifest.sizes[:1]))
        for spec in usual.models
        if _may_be_symbolic(session, spec)
    ]
    return Selection(models, places, levels)


def _is_this_cpu(device: DeviceSpec, target: Target) -> bool:
    config = target.config if isinstance(target.config, dict) else {"kind": target.config}
    return device.is_local and config.get("kind") in ("llvm", NATIVE) and "mtriple" not in config


def _may_be_symbolic(session: Session, spec: ModelSpec) -> bool:
    """A quick estimate that needs no download, no builder and no large read."""
    source = spec.manifest.source
    if spec.problem or source.builder or source.is_download:
        return bool(spec.manifest.dims or spec.manifest.sizes) or not (
            spec.problem or source.builder
        )
    path = spec.path.parent / str(source.file)
    if path.is_file() and path.stat().st_size > _QUICK_TO_READ:
        return True
    info = describe_model(session, spec)
    if isinstance(info, Stop):
        # The other suites report a bad file. This suite's own case reports any other problem.
        return info.failure.outcome is not Outcome.BAD_INPUT
    return bool(symbols(info.inputs))


def _check(session: Session, case: Case, log: Log) -> Observation:
    model = prepare(session, case, log)
    if isinstance(model, Stop):
        return Observation().stopped(model)
    # Drop the note about guessed sizes, which does not apply here.
    seen = Observation(model=model, warnings=model.warnings)
    if not model.is_symbolic:
        text = "no size is symbolic in the build"
        return seen.failed(Failure(Outcome.UNSUPPORTED, "reference", text))
    if model.original.weight_bytes > _QUICK_TO_READ:
        session = replace(session, input_sets_deadline=0.0)
        why = "a large model runs only its first input set at each size"
        seen = replace(seen, skipped=(Unchecked(Part.INPUT_SET, "extra input sets", why),))
    for row in _SIZES:
        pair = _cases_at(session, case, model, row)
        if isinstance(pair, str):
            seen = seen.with_remarks([pair])
            continue
        if any(line.startswith(f"{pair[0].sizes.label}: ") for line in seen.sizes_tried):
            continue  # the search found sizes that were already tried
        symbolic, bound = tried = [observe(session, sized, log) for sized in pair]
        for sized, each in zip(pair, tried, strict=True):
            if each.failures and not each.outcome.is_defect:
                return replace(seen, failures=each.failures, sizes_tried=(), culprit=None)
            if each.failures:
                seen = replace(seen, culprit=seen.culprit or sized).failed(
                    *(failure.at(sized.sizes.label) for failure in each.failures)
                )
        outcomes = f"symbolic build {symbolic.outcome}, build for this size {bound.outcome}"
        outcomes = f"both {bound.outcome}" if symbolic.outcome == bound.outcome else outcomes
        seen = replace(seen, sizes_tried=(*seen.sizes_tried, f"{pair[0].sizes.label}: {outcomes}"))
    if not seen.failures:
        return seen
    return seen.with_line("\n".join(seen.sizes_tried))


def _cases_at(
    session: Session, case: Case, model: PreparedModel, row: tuple[int, ...]
) -> tuple[Case, Case] | str:
    """The symbolic case and the fixed-size case, or a note if onnxruntime rejects the sizes."""
    spread = spread_over(model, row)
    usual = case.model.manifest.dims | model.sizes.dims
    wanted = [spread | usual] if row is USUAL_SIZES else [spread, dict.fromkeys(spread, row[0])]
    found = first_accepted(session, case, model, sizes_near(session, case, model, wanted))
    if found is None:
        return (
            f"not run at {Sizes(wanted[-1], model.sizes.shapes).label}, which onnxruntime rejects"
        )
    symbolic, sized = found
    # Bound sizes leave nothing to repair, and such a model needs its shape arithmetic folded.
    mode = "fold" if case.prepare == "repair" else case.prepare
    return symbolic, replace(case, sizes=Sizes({}, sized.input_sets[0].shapes), prepare=mode)


SIZES = Suite("sizes", _check, _select)
