"""Plants a sabotage from `tests/data/sabotage.py` in a project."""

import json
import shutil

import numpy as np
import onnx

from tests.helpers.models import DATA, parse

LEVEL = "--opt-level=sabotaged"
ABSOLUTE = "g (float[64] x) => (float[64] y) { y = Abs(x) }"


def masked_logits():
    """Logits between -1 and 1 in float16, whose last column is masked with -10,000."""
    model = parse("""g (float16[500,64] x) => (float16[500,64] y)
        { e = MatMul(x, w) t = Tanh(e) y = Add(t, mask) }""")
    weights = {"w": np.random.default_rng(0).normal(size=(64, 64)), "mask": [0] * 63 + [-1e4]}
    for name, values in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float16(values), name))
    return model


def set_up(project, model=ABSOLUTE, settings=""):
    shutil.copy(DATA / "sabotage.py", project.root)
    project.model("m", model)
    pipelines = 'pipelines.sabotaged = "sabotage:pipeline"'
    project.settings(f"latency.budget = 0.05\nlatency.threshold = 50\n{pipelines}\n{settings}")


def plant(folder, name, under_old_tvm=None):
    """None gives a correct build."""
    (folder / "sabotage.json").write_text(json.dumps({"*": name, "0.26": under_old_tvm}))
