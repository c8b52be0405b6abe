"""Shared code for rendering the scripts that build a model without the harness."""

from collections.abc import Mapping
from typing import Any

import jinja2

from tvm_harness.core.case import Case, Level
from tvm_harness.report import markdown_text
from tvm_harness.steps.build import build_spec_of
from tvm_harness.steps.prepare import PreparedModel
from tvm_harness.steps.session import Session
from tvm_harness.wire.build_spec import NO_FAST_MATH_VARIABLE
from tvm_harness.workers.compiler.cuda_toolkit import find_nvcc


def build_context(session: Session, case: Case, model: PreparedModel) -> dict[str, Any]:
    build_spec, variables = build_spec_of(session, case, model), {}
    target = dict(build_spec.target)
    if target["kind"] == "cuda":
        variables["TVM_CUDA_COMPILE_MODE"] = "nvcc" if find_nvcc() else "nvrtc"
        variables |= {} if session.has_fast_math(case) else {NO_FAST_MATH_VARIABLE: "1"}
        if not session.target_of(case).has_arch:
            del target["arch"]  # TVM then takes it from the GPU
    return {"build_spec": build_spec, "variables": variables, "target": target}


def own_modules(session: Session, level: Level) -> dict[str, bytes]:
    """The files that define a user's pipeline functions, which the script needs."""
    modules = {step.name.partition(":")[0] for step in level.passes if ":" in step.name}
    names = (f"{module.removesuffix('.py').replace('.', '/')}.py" for module in modules)
    root = session.config.project.root
    return {name: (root / name).read_bytes() for name in names if (root / name).is_file()}


def render(package: str, name: str, context: Mapping[str, object]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(package, "templates"),
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {"repr": repr, "code": markdown_text.code, "block": markdown_text.block}
    return environment.get_template(f"{name}.jinja").render(context)
