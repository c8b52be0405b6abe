"""Shared code for rendering the scripts that build a model without the harness."""

import platform
from collections.abc import Iterable, Mapping
from typing import Any

import jinja2

from tvm_harness.core.case import Case
from tvm_harness.report import markdown_text
from tvm_harness.steps.backends.table import toolkit_of
from tvm_harness.steps.build import build_spec_of
from tvm_harness.steps.prepare import PreparedModel
from tvm_harness.steps.session import Session
from tvm_harness.wire.build_spec import OWN_CODE_PACKAGE, Importer, PassCall


def build_context(session: Session, case: Case, model: PreparedModel) -> dict[str, Any]:
    resolved = session.target_of(case)
    build_spec = build_spec_of(session, case, model)
    target = dict(build_spec.target)
    if not resolved.has_arch:
        target.pop("arch", None)  # TVM then takes it from the GPU
    variables = {}
    for option in resolved.backend.options:
        if option.off_variable and option.name not in build_spec.pipeline.options:
            variables[option.off_variable] = "1"
    machine = resolved.triple.partition("-")[0]
    return {
        "build_spec": build_spec,
        "passes": build_spec.pipeline.passes,
        "own_code": [call.code for call in build_spec.pipeline.passes if call.code],
        "variables": variables,
        "set_up": toolkit_of(session, case).script_set_up(),
        "target": target,
        "device": resolved.backend.device,
        "cpu_features": resolved.cpu_features,
        "machine": machine if machine != platform.machine() else None,
    }


def _call_source(call: PassCall) -> str:
    """Its `repr`, without the fields that have their defaults."""
    plain = PassCall(call.name)
    fields = [
        f"{name}={value!r}" for name, value in vars(call).items() if value != vars(plain)[name]
    ]
    return f"PassCall({', '.join([repr(call.name), *fields])})"


def _own_imports(references: Iterable[str]) -> str:
    """The imports that make `standalone` embed the harness's own passes."""
    lines = [f"from {OWN_CODE_PACKAGE}.own_code import EMBEDDED_CODE"]
    for reference in dict.fromkeys(references):
        module, name = reference.split(":")
        lines.append(f"from {OWN_CODE_PACKAGE}.{module} import {name}")
    return "\n".join(lines)


def _own_registration(references: Iterable[str]) -> str:
    """The statements with which a script finds those passes, since it cannot import them."""
    lines = (
        f"EMBEDDED_CODE[{each!r}] = {each.split(':')[1]}" for each in dict.fromkeys(references)
    )
    return "\n".join(lines)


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
    environment.filters |= {
        "importer_argument": _importer_argument,
        "call_source": _call_source,
        "own_imports": _own_imports,
        "own_registration": _own_registration,
        **filters,
    }
    return environment.get_template(f"{name}.jinja").render(context)
