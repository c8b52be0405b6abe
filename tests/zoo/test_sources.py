"""Models that are downloaded, or made by a builder."""

import functools
import hashlib
import http.server
import threading
import tomllib

import onnx
import pytest

from tests.helpers.models import HEADER, RELU, ROOT, parse


def test_a_builder_is_called_again_when_anything_that_it_read_has_changed(lab):
    builder = """import onnx, pathlib
from net.layers import OPERATOR
def make():
    size = pathlib.Path(__file__).with_name("size.txt").read_text()
    graph = f"g (float[{size}] x) => (float[{size}] y) {{ y = {OPERATOR}(x) }}"
    return onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 18]>' + graph)
"""

    def built(name):
        model = lab.prepared(name).original
        return (*model.info.operators, *model.info.inputs[0].dims), model.path.stat().st_mtime_ns

    for name, operator in (("p", "Neg"), ("q", "Abs")):
        lab.write(f"models/{name}/build.py", builder)
        lab.write(f"models/{name}/net/layers.py", f"OPERATOR = {operator!r}")
        lab.write(f"models/{name}/size.txt", "3")
        lab.write(f"models/{name}/{name}.toml", "source.builder = 'build.py:make'")
    first = built("p")
    assert first[0] == ("Neg", 3)
    assert built("q")[0] == ("Abs", 3)
    assert built("p") == first
    lab.write("models/p/net/layers.py", "OPERATOR = 'Exp'")
    assert built("p")[0] == ("Exp", 3)
    lab.write("models/p/size.txt", "5")
    assert built("p")[0] == ("Exp", 5)
    by_cat = 'subprocess.check_output(["cat", __file__[:-8] + "size.txt"], text=True) #'
    lab.write("models/p/build.py", "import subprocess\n" + builder.replace("pathlib.Path(", by_cat))
    assert built("p")[0] == ("Exp", 5)
    lab.write("models/p/size.txt", "7")
    assert built("p")[0] == ("Exp", 7)


@pytest.mark.integration
def test_a_mistyped_repository_is_an_error(project, monkeypatch):
    class Hub(http.server.BaseHTTPRequestHandler):
        """Answers as the Hub does to a client without a token."""

        def do_HEAD(self):
            self.send_response(401)
            self.send_header("X-Error-Code", "RepoNotFound")
            self.end_headers()

        do_GET = do_HEAD

    project.write("models/m.toml", "source = { huggingface = 'some/typo', file = 'model.onnx' }")
    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.server_port}")
        answer = project.cli_process("check", "m", "--opt-level=0")
        hub.shutdown()
    assert answer.returncode == 2
    assert "m.toml: some/typo/model.onnx: there is no such repo" in answer.stdout


CONTENT = parse(RELU).SerializeToString()
SHA256 = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture
def web(lab):
    served = lab.write("served/net.onnx", CONTENT).parent
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        server.url = f"http://127.0.0.1:{server.server_port}"
        yield server
        server.shutdown()


def manifest(lab, url, sha256=SHA256):
    lab.write("models/net.toml", f"[source]\nurl = '{url}'\nsha256 = '{sha256}'")


def test_a_download_shows_progress_and_is_kept(lab, web, capsys):
    manifest(lab, f"{web.url}/net.onnx")
    assert lab.run().outcome == "pass"
    assert "net.onnx: 100%" in capsys.readouterr().err
    (lab.root / "served/net.onnx").unlink()
    assert lab.run().outcome == "pass"


def test_a_wrong_checksum_or_address_is_an_error(lab, web):
    manifest(lab, f"{web.url}/net.onnx", "f" * 64)
    assert SHA256 in lab.run().failure.message
    manifest(lab, f"{web.url}/nothing.onnx")
    assert lab.run().outcome == "bad-input"


def test_offline_is_a_skip_by_name_and_a_failure_at_night(lab, web):
    manifest(lab, f"{web.url}/net.onnx")
    web.shutdown()
    web.server_close()
    result = lab.run()
    assert result.outcome == "unavailable"
    assert result.status == "skipped"
    assert result.failure.message.startswith("net cannot be downloaded")
    assert lab.run(nightly=True).status == "error"


def test_a_builder_makes_a_family_and_is_watched(lab):
    code = """import onnx
def make(size, op):
    head = '<ir_version: 10, opset_import: ["" : 18]>'
    text = f"{head} g (float[{size}] x) => (float[{size}] y) {{y = {op}(x)}}"
    return onnx.parser.parse_model(text)
"""
    lab.write("models/make.py", code)
    source = "builder = 'make.py:make'\narguments.size = 5\neach.op = ['Neg', 'Abs']"
    lab.write("models/unary.toml", f"[source]\n{source}")
    assert [(r.model, r.outcome) for r in lab.run_all()] == [
        ("unary_Abs", "pass"),
        ("unary_Neg", "pass"),
    ]
    lab.write("models/make.py", code.replace("return", "return 1 / 0 or"))
    assert "unary.toml: make.py:make: ZeroDivisionError" in lab.run("unary_Neg").failure.message


@pytest.mark.integration
def test_offline_a_model_comes_from_the_hubs_own_cache(project, monkeypatch):
    commit, repository = "0" * 40, "hub/models--owner--offline"
    model = onnx.parser.parse_model(HEADER + RELU).SerializeToString()
    project.write(f"{repository}/snapshots/{commit}/onnx/model.onnx", model)
    project.write(f"{repository}/refs/main", commit)
    source = '[source]\nhuggingface = "owner/offline"\nfile = "onnx/{}.onnx"\n'
    project.write("models/latest.toml", source.format("model"))
    project.write("models/pinned.toml", source.format("model") + f'revision = "{commit}"')
    project.write("models/uncached.toml", source.format("other"))
    monkeypatch.setenv("HF_HUB_CACHE", str(project.root / "hub"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    project.cli_process("check", "*", "--opt-level=0")
    outcomes = {case.model: case.outcome for case in project.last_run().cases}
    assert outcomes == {"latest": "pass", "pinned": "pass", "uncached": "unavailable"}


def test_each_shipped_download_is_pinned_to_a_commit():
    sources = [
        tomllib.loads(path.read_text()).get("source", {}) for path in ROOT.glob("models/**/*.toml")
    ]
    revisions = [source.get("revision", "") for source in sources if "huggingface" in source]
    assert {len(revision) for revision in revisions} == {40}
