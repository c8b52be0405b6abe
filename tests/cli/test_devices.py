"""`tvm-harness devices`."""

import json


def test_the_devices_command(project, farm):
    tracker = farm.tracker()
    farm.server(tracker, "pi")
    tables = (f'devices.{name} = {{ tracker = "{tracker.address}" }}' for name in ("pi", "gone"))
    project.settings("\n".join(tables))
    answer = project.cli("devices", "--json")
    local, pi, gone = json.loads(answer.stdout)["devices"]
    assert answer.returncode == 3
    assert local["works"]
    assert pi["works"]
    assert not gone["works"]
    assert pi["queue"] == {"boards": 1, "free": 1, "pending": 0}
    assert "it has pi" in gone["problem"]
