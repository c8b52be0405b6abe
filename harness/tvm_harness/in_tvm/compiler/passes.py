"""Creates and applies one pass of a level: a TVM pass, a user's function, or a tuning database."""

import importlib
import inspect
import sys
from pathlib import Path
from typing import Any

import tvm
from tvm import IRModule, relax
from tvm.ir.transform import Pass
from tvm.target import Target

from tvm_harness.in_tvm.compiler.database import apply_database
from tvm_harness.in_tvm.compiler.kernel_calls import calls_of
from tvm_harness.in_tvm.compiler.tracing import Trace
from tvm_harness.in_tvm.fast.own_code import find_own_code
from tvm_harness.in_tvm.fast.rules import ScheduleRules
from tvm_harness.wire.backends import OWN_PASSES
from tvm_harness.wire.build_spec import APPLY_DATABASE, SCHEDULE_KERNELS, PassCall, Pipeline
from tvm_harness.wire.words import nearest
from tvm_harness.wire.worker_errors import Cause, JobError

# A Sequential silently skips any pass whose own opt_level is above its context's.
EVERY_PASS = 3


def apply_pass(
    module: IRModule, call: PassCall, pipeline: Pipeline, target: Target, trace: Trace
) -> IRModule:
    if call.only_with and not calls_of(module, call.only_with):
        return module
    if ":" in call.name:
        return _apply_function(module, call, pipeline, target, trace)
    if call.name == APPLY_DATABASE:
        folder = str(pipeline.root / call.args[0])
        rules = _schedule_rules(pipeline)
        transform = tvm.transform.module_pass(
            lambda module, _: apply_database(module, target, folder, rules), 0, call.name
        )
        return trace.apply(call.name, transform, module)
    return trace.apply(call.name, make_pass(call), module)


def _schedule_rules(pipeline: Pipeline) -> ScheduleRules | None:
    for call in pipeline.passes:
        if call.name == SCHEDULE_KERNELS and call.code:
            rules: ScheduleRules = find_own_code(call.code)
            return rules
    return None


def make_pass(call: PassCall) -> Pass:
    if call.code:
        if call.args or call.kwargs:
            raise JobError(Cause.BAD_INPUT, f"{call.name} takes no arguments")
        own = find_own_code(call.code)
        return tvm.transform.module_pass(
            lambda module, _: own(module, tvm.target.Target.current()), 0, call.name
        )
    if not hasattr(relax.transform, call.name):
        advice = nearest(call.name, [*dir(relax.transform), *OWN_PASSES])
        raise JobError(Cause.BAD_INPUT, f"tvm.relax.transform has no pass {call.name!r}; {advice}")
    try:
        return getattr(relax.transform, call.name)(*call.args, **call.kwargs)
    except TypeError as error:
        text = f"the arguments of {call.name} are wrong: {error}"
        raise JobError(Cause.BAD_INPUT, text) from None


def find_function(name: str, root: Path) -> Any:
    module, _, function = name.partition(":")
    if str(root) not in sys.path:
        sys.path.insert(0, str(root))
    try:
        return getattr(
            importlib.import_module(module.removesuffix(".py").replace("/", ".")), function
        )
    except Exception as error:  # noqa: BLE001 (a user's module can raise anything)
        raise JobError(Cause.BAD_INPUT, f"{name} cannot be loaded from {root}: {error}") from None


def _apply_function(
    module: IRModule, call: PassCall, pipeline: Pipeline, target: Target, trace: Trace
) -> IRModule:
    """The function takes the module and returns one, or takes none and returns passes."""
    trace.announce(call.name)
    made = find_function(call.name, pipeline.root)
    trace.latest, module = module, module.clone()  # a function may change it in place
    instrument = trace.instrument(pipeline.without, outer=call.name)
    with tvm.transform.PassContext(opt_level=EVERY_PASS, instruments=[instrument]):
        if not isinstance(made, tvm.transform.Pass):
            parameters = inspect.signature(made).parameters
            extra = {"target": target} if "target" in parameters else {}
            needed = [n for n, p in parameters.items() if p.default is p.empty and n not in extra]
            takes_module = len(needed) > len(call.args) + len(call.kwargs.keys() & needed)
            made = made(*([module] if takes_module else []), *call.args, **call.kwargs, **extra)
        result = made
        if isinstance(made, list | tuple | tvm.transform.Pass):
            result = module
            for transform in made if isinstance(made, list | tuple) else [made]:
                if str(transform.info.name) not in pipeline.without:
                    result = transform(result)
    if not isinstance(result, tvm.IRModule):
        raise JobError(Cause.BAD_INPUT, f"{call.name} returned no IRModule, pass or list of passes")
    # Any change after its last pass is attributed to the function itself.
    trace.finished(call.name, trace.latest, result)
    return result
