"""`tvm-harness pipelines`."""

import json


def test_pipelines_lists_the_passes(project):
    project.settings(mine=["LegalizeOps"])
    levels = json.loads(project.cli("pipelines", "--json").stdout)["pipelines"]
    assert list(levels) == ["0", "1", "2", "3", "fast", "stock", "blocked", "tuned", "mine"]
    assert [step["name"] for step in levels["0"]] == ["DecomposeOpsForInference", "LegalizeOps"]
    assert "NCHW8c" in project.cli("pipelines", "blocked").stdout
