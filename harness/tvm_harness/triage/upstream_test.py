"""Writes a reduced model as a short test for TVM's own suite, and runs it before offering it."""

import json
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from tvm_harness.compare.repeats import SECOND_RUN
from tvm_harness.compare.rules import TOLERANCES
from tvm_harness.core.record import Record
from tvm_harness.core.result import Failure, Outcome
from tvm_harness.standalone.rendering import build_context, render
from tvm_harness.steps.backends.table import toolkit_of
from tvm_harness.steps.failures import is_repeated_by
from tvm_harness.steps.session import Session
from tvm_harness.steps.variations import Variation
from tvm_harness.triage.findings import Findings
from tvm_harness.wire.backends import OWN_PASSES, Backend
from tvm_harness.wire.build_spec import APPLY_DATABASE, PassCall
from tvm_harness.wire.jobs import RestartIfCudaIsLost, RunTest
from tvm_harness.wire.worker_errors import WorkerError
from tvm_harness.workers.reference.jobs import InlineModel, WriteInline
from tvm_harness.workers.worker import WorkerFailed

UPSTREAM_TEST = "test_upstream.py"
# Larger tensors are random. If the failure needs their values, the second limit applies.
_MOST_ELEMENTS = (24, 2000)
_HANG_SECONDS, _WIDTH = 10, 100
# Without it, TVM computes a batch normalisation as in training. TVM's own tests run it too.
_ALWAYS = "DecomposeOpsForInference"


class UpstreamTest(Record, frozen=True):
    """Either the source of a test that failed as the reduced model does, or why there is none."""

    source: str | None = None
    why_not: str | None = None
    # Whether it needs no pass that a user would have to ask for.
    is_plain: bool | None = None
    # What it raised, as a traceback.
    traceback: str = ""


def upstream_test(session: Session, reduced: Variation, found: Findings) -> UpstreamTest:
    failure, model = reduced.seen.failures[0], reduced.model
    if model.bound.has_function:
        return UpstreamTest(why_not="it would need the project's importer")
    if found.guilty_pass and not _is_tvms(found.guilty_pass, reduced):
        return UpstreamTest(why_not=f"it would need {found.guilty_pass}, which is not TVM's")
    inputs = (reduced.seen.failing_set or model.input_sets[0]).inputs
    why_not = "the model or its inputs do not fit in a short text"
    tried = set[str]()
    for most in _MOST_ELEMENTS:
        if (inline := session.onnx.ask(WriteInline(model.bound, inputs, most))) is None:
            continue
        for passes, source in _candidates(session, reduced, found, inline):
            if source in tried:
                continue
            tried.add(source)
            error = _run(session, reduced, source)
            if error is not None and _is_the_failure(error, failure):
                is_plain = all(call.name == _ALWAYS for call in passes)
                return UpstreamTest(source, None, is_plain, error.traceback)
            said = error and f"{error.kind}: {error.text.strip()}".partition("\n")[0]
            why_not = "with plain TVM calls, it " + (f"stops with {said}" if said else "passes")
    return UpstreamTest(why_not=why_not)


def _is_tvms(name: str, reduced: Variation) -> bool:
    """A pass inside a user's function has a name of its own, which the level does not list."""
    level = reduced.case.level
    is_listed = level.is_stock or any(step.name == name for step in level.passes)
    return is_listed and ":" not in name and name not in (*OWN_PASSES, APPLY_DATABASE)


def _candidates(
    session: Session, reduced: Variation, found: Findings, inline: InlineModel
) -> Iterator[tuple[Sequence[PassCall], str]]:
    """The simplest first."""
    context = build_context(session, reduced.case, reduced.model)
    failure = reduced.seen.failures[0]
    active = {*reduced.seen.changed_by, failure.pass_name}
    calls = [c for c in context["passes"] if c.name in active and _is_tvms(c.name, reduced)]
    needed: list[set[str | None]] = [{_ALWAYS}, {_ALWAYS, found.guilty_pass}, active]
    backend = session.backend_of(reduced.case)
    kind = backend.kind
    if found.guilty_pass and not backend.has_own_pipeline:
        del needed[0]  # tvm.compile then runs none of the optional passes
    is_bare = reduced.case.target.text == kind
    for target in [kind] if is_bare else [kind, context["target"]]:
        for names in needed:
            passes = [call for call in calls if call.name in names]
            yield passes, _source(reduced, found, inline, backend, target, passes)


def _source(
    reduced: Variation,
    found: Findings,
    inline: InlineModel,
    backend: Backend,
    target: str | Mapping[str, Any],
    passes: Sequence[PassCall],
) -> str:
    model, failure = reduced.model, reduced.seen.failures[0]
    options = dict(model.bound.importer.options) if model.bound.importer else {}
    if empty := {name: list(shape) for name, shape in model.bound.shapes.items() if 0 in shape}:
        options["shape_dict"] = empty | options.get("shape_dict", {})
    precision = model.criteria.arithmetic.narrowed_to or model.original.info.precision
    words = (found.guilty_pass or "", *model.original.info.operators[:3], found.outcome)
    tensors = {**inline.weights, **inline.inputs}
    context: dict[str, object] = {
        "name": "_".join(re.findall("[A-Z]?[a-z0-9]+|[A-Z]+", " ".join(words))).lower(),
        "text": inline.text.replace("\\", "\\\\").replace('"""', '\\"\\"\\"'),
        "weights": inline.weights,
        "inputs": inline.inputs,
        "is_random": any(source.startswith("rng.") for source in tensors.values()),
        "options": options,
        "target": target,
        "device": backend.device,
        "passes": list(map(_call_source, passes)),
        "seconds": _HANG_SECONDS if failure.outcome is Outcome.TIMEOUT else 0,
        "runs_twice": SECOND_RUN in failure.signature,
        "exports": failure.stage in ("export", "load"),
        "has_one_output": len(model.original.info.outputs) == 1,
        "tolerance": max(TOLERANCES[precision], TOLERANCES["float32"]),
    }
    filters = {"literal": _literal, "wrapped": _wrapped}
    return render("tvm_harness.triage", UPSTREAM_TEST, context, filters)


def _call_source(call: PassCall) -> str:
    named = [f"**{_literal(call.kwargs)}"] if call.kwargs else []
    return f"relax.transform.{call.name}({', '.join([*map(_literal, call.args), *named])})"


def _literal(value: object) -> str:
    """Python source, with the double quotes of TVM's style."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_literal(k)}: {_literal(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_literal, value))}]"
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)


def _wrapped(line: str, indent: int) -> str:
    """It breaks only after the commas of a list of numbers."""
    head, bracket, numbers = line.rpartition("np.array([")
    if not bracket:
        return line
    start = " " * (indent + len(head) + len(bracket))
    lines = textwrap.wrap(
        numbers,
        _WIDTH,
        initial_indent=start,
        subsequent_indent=" " * (indent + 4),
        break_long_words=False,
        break_on_hyphens=False,
    )
    return head + bracket + "\n".join(lines).lstrip()


def _run(session: Session, reduced: Variation, source: str) -> WorkerError | None:
    case = reduced.case
    variables = build_context(session, case, reduced.model)["variables"]
    variables |= toolkit_of(session, case).plain_variables()
    limits = session.config.limits
    if reduced.seen.outcome is Outcome.TIMEOUT:
        limits = replace(limits, seconds=max(limits.seconds, 2 * _HANG_SECONDS))
    tvm = session.devices.local_tvm_for(case.device)
    with session.log_for(case) as log, tvm.worker(log, limits) as worker:
        try:
            if session.backend_of(case).is_lost_by_forking:
                worker.call(RestartIfCudaIsLost())
            worker.call(RunTest(source, variables))
        except WorkerFailed as failed:
            return failed.worker_error
    return None


def _is_the_failure(error: WorkerError, failure: Failure) -> bool:
    if failure.outcome is Outcome.TIMEOUT:
        return error.kind == "SIGALRM"
    if failure.outcome.is_wrong_answer:
        is_unsteady = failure.outcome is Outcome.NONDETERMINISTIC
        label = "wrong values" if is_unsteady else failure.outcome.replace("-", " ")
        return error.kind == "AssertionError" and label in error.text
    return is_repeated_by(failure, error)
