"""The conclusions of the commands, for all report formats."""

from tvm_harness.core.run import Run
from tvm_harness.report.assessment import describe_assessment
from tvm_harness.report.benchmark import describe_benchmark
from tvm_harness.report.documents import Document
from tvm_harness.report.upgrade import describe_upgrade


def conclusions(run: Run) -> list[Document]:
    upgrade = [describe_upgrade(run.upgrade)] if run.upgrade else []
    benchmark = [describe_benchmark(run.benchmark)] if run.benchmark else []
    said = run.conclusion
    others = [Document(said.title, parts=[said.text])] if said else []
    return [*others, *upgrade, *benchmark, *map(describe_assessment, run.assessments)]
