"""A copy of the installed TVM in a git repository, whose Python a test can edit."""

import os
import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path

IMPORTER = "relax/frontend/onnx/onnx_frontend.py"


def converting(operator, expression):
    """Source that replaces a converter. `y` is the result of the original one."""
    return f"""
def _replace(find):
    def convert(opset, bb, inputs, attr, params):
        y = find(opset)(bb, inputs, attr, params)
        return {expression}
    return lambda opset: functools.partial(convert, opset)
{operator}.get_converter = _replace({operator}.get_converter)
"""


def _copy(source, target):
    (shutil.copy2 if source.endswith((".py", ".pyc")) else os.symlink)(source, target)


class Checkout:
    def __init__(self, root):
        self.root, self.package = root, root / "python/tvm"
        self.option = f"--tvm-python={root}"
        shutil.copytree(Path(find_spec("tvm").origin).parent, self.package, copy_function=_copy)
        (root / ".gitignore").write_text("*\n!*/\n!*.py\n")
        self.git("init")
        self.first = self.commit("the wheel")

    def git(self, *words):
        identity = ("-c", "user.name=test", "-c", "user.email=test@example.com")
        command = ["git", *identity, *map(str, words)]
        done = subprocess.run(command, cwd=self.root, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    def append(self, text, file=IMPORTER):
        with (self.package / file).open("a") as opened:
            opened.write(f"\n{text}\n")

    def replace(self, old, new, file=IMPORTER):
        text = (self.package / file).read_text()
        assert old in text
        (self.package / file).write_text(text.replace(old, new))

    def commit(self, message):
        self.git("add", ".")
        self.git("commit", "--allow-empty", f"--message={message}")
        return self.git("rev-parse", "HEAD")

    def reset(self):
        self.git("checkout", "--force", "--detach", self.first)
