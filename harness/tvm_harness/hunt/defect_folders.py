"""Writes a triage folder for each defect."""

from pathlib import Path

from tvm_harness.core.hunt import ReportedDefect
from tvm_harness.failures.defects import Defect
from tvm_harness.hunt.jobs import GeneratedGraph
from tvm_harness.steps.session import Session
from tvm_harness.steps.variations import Variation
from tvm_harness.store.output_folders import OutputFolder
from tvm_harness.triage.bug_report import (
    GENERATED,
    MODEL,
    REPRODUCER,
    triage_folder,
    write_bug_report,
)
from tvm_harness.triage.findings import Findings
from tvm_harness.triage.upstream_test import UPSTREAM_TEST
from tvm_harness.workers.reference.jobs import PrintModel


def folder_of(session: Session, defect: Defect) -> Path:
    return output_folder(session, defect).path


def output_folder(session: Session, defect: Defect) -> OutputFolder:
    return triage_folder(session, f"hunt-{defect.name}")


def has_folder(session: Session, defect: Defect) -> bool:
    model = folder_of(session, defect) / MODEL
    return model.exists() and model.with_suffix(".inputs.npz").exists()


def copy_graph(generated: GeneratedGraph, folder: OutputFolder, stem: str = GENERATED) -> Path:
    """Return the path of the model."""
    folder.write(f"{stem}.inputs.npz", generated.beside(".inputs.npz"))
    path = folder.write(f"{stem}.onnx", generated.beside(".onnx"))
    folder.commit()
    return path


def write_folder(
    session: Session,
    defect: Defect,
    reduced: Variation,
    generated: GeneratedGraph,
    is_type_failure: bool,
) -> Findings:
    is_only_built = session.config.options.compile_only
    found = Findings(
        model=defect.name,
        outcome=defect.outcome,
        levels={defect.level: defect.outcome},
        target=reduced.case.target.text,
        failing_level=defect.level,
        failure=reduced.seen.failure,
        fault=defect.fault,
        reason=defect.reason,
        guilty_pass=defect.guilty_pass,
        reduced_nodes=tuple(node.label for node in generated.graph.nodes),
        drawn_by=f"a neighbour of {defect.neighbour_of}"
        if defect.neighbour_of
        else f"graph {defect.graph} of tvm-harness hunt --seed={defect.seed}",
        versions=session.versions,
        compile_only=is_only_built,
        emulated=reduced.case.device.is_emulated_gpu and not is_only_built,
    )
    text = session.onnx.ask(PrintModel(Path(generated.file)))
    folder = output_folder(session, defect)
    real_types = generated.graph if is_type_failure else None
    return write_bug_report(
        session, reduced, text, generated.graph.nodes, found, folder, real_types
    )


def reported(session: Session, defect: Defect, is_known: bool, met: int) -> ReportedDefect:
    folder = folder_of(session, defect)
    shared = {
        name: getattr(defect, name)
        for name in ReportedDefect.__struct_fields__
        if hasattr(defect, name)
    }
    return ReportedDefect(
        **shared,
        known=is_known,
        met=met,
        folder=str(folder),
        reduced_model=str(folder / MODEL),
        reproducer=str(folder / REPRODUCER),
        upstream_test=str(test) if (test := folder / UPSTREAM_TEST).exists() else None,
    )
