"""Shared code for rendering the scripts that build a model without the harness."""

import dataclasses
import platform
import sys
from collections.abc import Mapping
from typing import Any

import jinja2

from tvm_harness.core.case import Case
from tvm_harness.report import markdown_text
from tvm_harness.standalone.inline_source import cuda_set_up
from tvm_harness.steps.build import build_spec_of
from tvm_harness.steps.prepare import PreparedModel
from tvm_harness.steps.session import Session
from tvm_harness.wire.build_spec import NO_FAST_MATH_VARIABLE, Importer
from tvm_harness.workers.compiler.cuda_toolkit import find_nvcc


def build_context(session: Session, case: Case, model: PreparedModel) -> dict[str, Any]:
    build_spec, variables = build_spec_of(session, case, model), dict[str, str]()
    target, set_up = dict(build_spec.target), ""
    passes = [
        call for call in build_spec.pipeline.passes if target["kind"] == "llvm" or not call.cpu_only
    ]
    if target["kind"] == "cuda":
        set_up = cuda_set_up(None if session.tvm.python == sys.executable else find_nvcc())
        variables |= {} if session.has_fast_math(case) else {NO_FAST_MATH_VARIABLE: "1"}
        if not session.target_of(case).has_arch:
            del target["arch"]  # TVM then takes it from the GPU
    machine = session.target_of(case).triple.partition("-")[0]
    return {
        "build_spec": build_spec,
        "passes": [dataclasses.replace(call, cpu_only=False) for call in passes],
        "has_own_passes": case.level.has_own_passes and target["kind"] == "llvm",
        "variables": variables,
        "set_up": set_up,
        "target": target,
        "cpu_features": session.target_of(case).cpu_features,
        "machine": machine if machine != platform.machine() else None,
    }


def _importer_argument(importer: Importer | None, folder: str) -> str:
    """The source of `BoundModel`'s last argument. `folder` is the source of the function's root."""
    if importer is None:
        return ""
    if importer.function:
        return f", Importer(function={importer.function!r}, root={folder})"
    return f", Importer({importer.options!r})"


def render(
    package: str, name: str, context: Mapping[str, object], filters: Mapping[str, Any] = {}
) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(package, "templates"),
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {"repr": repr, "code": markdown_text.code, "block": markdown_text.block}
    environment.filters |= {"importer_argument": _importer_argument, **filters}
    return environment.get_template(f"{name}.jinja").render(context)
