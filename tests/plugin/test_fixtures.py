"""The public fixtures, in a user's own tests."""

import re

import pytest

from tests.helpers.models import ROOT


@pytest.mark.slow
def test_xdist_workers_queue_and_spread_over_the_boards(project, farm):
    tracker = farm.tracker()
    ports = {farm.server(tracker).port, farm.server(tracker).port}
    project.model("relu")
    project.write(
        "suites/test_own.py",
        """
import time, psutil, pytest

def links_of(process):
    try:
        return process.net_connections()
    except psutil.Error:
        return []

@pytest.mark.parametrize("turn", range(4))
def test_holds_a_board(turn, leased_device):
    workers = psutil.Process().children(recursive=True)
    (link,) = (link for worker in workers for link in links_of(worker))
    open(f"port-{link.raddr.port}", "w").close()
    time.sleep(0.5)
""",
    )
    run = project.pytest_process(
        "suites/", "-n3", f"--rpc-tracker={tracker.address}", "--rpc-key=board"
    )
    run.assert_outcomes(passed=8)
    assert {int(path.name[5:]) for path in project.root.glob("port-*")} == ports


def test_the_fixtures_as_the_docs_show_them(project):
    project.model("relu")
    project.shipped("lstm_step")
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/api.md").read_text(), re.DOTALL)
    project.write("suites/test_own.py", "\n\n".join(blocks))
    project.write("suites/test_a.py", "def test_fails_on_a_lease(leased_device):\n    assert 0")
    options = ["--device=loopback", "--opt-level=0", "--update-expectations"]
    run = project.pytest("suites/test_a.py", "suites/test_own.py", *options)
    run.assert_outcomes(failed=1, passed=4, xfailed=2)
