"""Tries the `--prepare` workarounds for a new failure, and suggests those that work."""

from msgspec.structs import replace

from tvm_harness.core.case import Case
from tvm_harness.core.model import BINDING_MODES, INLINING_MODES
from tvm_harness.core.result import CaseResult, Outcome
from tvm_harness.runner.commands import assess_command
from tvm_harness.steps.observation import Observation
from tvm_harness.steps.observe import observe
from tvm_harness.steps.prepare import PreparedModel
from tvm_harness.steps.prepare_modes import other_prepare_modes
from tvm_harness.steps.session import Session


def with_hint(session: Session, case: Case, seen: Observation, result: CaseResult) -> CaseResult:
    failure, model = result.failure, seen.model
    if failure is None or model is None or failure.hint:
        return result
    info, known = model.original.info, session.tvm.installation.operators
    is_inlined = case.prepare in INLINING_MODES
    mistaken = [n for n in info.functions if n in known and n in info.operators and not is_inlined]
    if not (failure.is_in_build or (mistaken and failure.outcome.is_defect)):
        return result
    if not result.status.fails or failure.outcome is Outcome.TIMEOUT:
        return result
    hint = _tried(session, case, model)
    if hint and mistaken:
        names = " and ".join(mistaken)
        hint += f"; TVM ignores a function's domain, so it takes {names} for ONNX's own operator"
    if not hint and failure.outcome is Outcome.IMPORT_ERROR:
        command = assess_command(session.config.options, replace(case, sizes=model.sizes))
        hint = (
            f"no --prepare mode avoids it; to list everything that blocks the model, run: {command}"
        )
    return replace(result, failure=replace(failure, hint=hint or None))


def _tried(session: Session, case: Case, model: PreparedModel) -> str:
    info, working = model.original.info, []
    for mode in other_prepare_modes(session, case, model):
        with session.log_for(other := replace(case, prepare=mode)) as log:
            outcome = observe(session, other, log).outcome
        if outcome in (Outcome.PASS, Outcome.COMPILED):
            working.append(mode)
        if mode in working and mode in BINDING_MODES:
            break
    if not working:
        return ""
    options = " or ".join(f"--prepare={mode}" for mode in working)
    if called := ", ".join(name for name in info.functions if name in info.operators):
        options += f", which inlines the model's local functions: {called}"
    verb = "compiles" if session.config.options.compile_only else "passes"
    return f"{options} (tried: it {verb} at {case.level.label})"
