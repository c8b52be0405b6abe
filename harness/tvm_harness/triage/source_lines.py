"""Points to the line of TVM at which to start looking."""

from collections.abc import Sequence

from msgspec.structs import replace

from tvm_harness.core.graph import Node
from tvm_harness.steps.build import build_spec_of
from tvm_harness.steps.session import Session
from tvm_harness.steps.variations import Variation
from tvm_harness.triage.findings import Findings
from tvm_harness.wire.job import Job
from tvm_harness.wire.jobs import LocateConverter, LocateLegalisation, LocatePass
from tvm_harness.workers.worker import WorkerFailed

_LEGALIZE = "LegalizeOps"


def with_source_lines(
    session: Session, reduced: Variation, nodes: Sequence[Node], found: Findings
) -> Findings:
    """The frame that raised, or else the code that handles the guilty pass or operator."""
    failure = reduced.seen.failure
    spec = build_spec_of(session, reduced.case, reduced.model)

    def ask(job: Job[str | None]) -> str | None:
        limits = session.config.limits
        with session.log_for(reduced.case) as log, session.tvm.worker(log, limits) as worker:
            try:
                return worker.call(job)
            except WorkerFailed:  # the model may crash TVM on the way
                return None

    raised = failure and failure.source
    if found.guilty_pass not in (None, _LEGALIZE):
        return replace(found, source=raised or ask(LocatePass(str(found.guilty_pass))))
    if (node := _guilty_node(reduced, nodes, found)) is None:
        return replace(found, source=raised)
    converter = ask(LocateConverter(spec.model, node.op))
    legalisation = None
    if failure and failure.stage != "import":
        named = failure.operator if str(failure.operator).startswith("relax.") else None
        legalisation = ask(LocateLegalisation(spec, named, node.outputs[0]))
    likely = converter if found.fault == "importer" else legalisation or converter
    if converter and found.fault == "importer" and ".py:" not in str(raised):
        raised = None  # a check in C++ only refuses what the converter built
    return replace(found, source=raised or likely, converter=converter, legalisation=legalisation)


def _guilty_node(reduced: Variation, nodes: Sequence[Node], found: Findings) -> Node | None:
    """No node can be removed from a reduced model, so its last one is where the failure shows."""
    failure = reduced.seen.failure
    if failure is None or found.not_reduced:
        return None
    label = failure.node or (found.first_wrong and found.first_wrong.node)
    return next((node for node in nodes if node.label == label), nodes[-1] if nodes else None)
