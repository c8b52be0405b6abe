"""The conclusions of `assess` and `upgrade`, for all report formats."""

from tvm_harness.core.run import Run
from tvm_harness.report.assessment import describe_assessment
from tvm_harness.report.upgrade import describe_upgrade


def conclusions(run: Run) -> list[str]:
    """The first line of each is its headline."""
    upgrade = [describe_upgrade(run.upgrade)] if run.upgrade else []
    return [*upgrade, *map(describe_assessment, run.assessments)]
