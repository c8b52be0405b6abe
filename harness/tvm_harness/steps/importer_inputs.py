"""Fits a model's inputs to the shapes and types that its importer's options give them."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from tvm_harness.core.errors import UsageError
from tvm_harness.core.model import InputRule, ModelInfo, ModelSpec
from tvm_harness.core.reference import InputSet
from tvm_harness.store.files import shown
from tvm_harness.wire.build_spec import Importer
from tvm_harness.wire.words import format_shape


def with_importers_shapes(spec: ModelSpec, importer: Importer | None, info: ModelInfo) -> ModelSpec:
    """`shape_dict` fixes an input's shape in the build, as a manifest's `shape` does."""
    rules = dict(spec.manifest.inputs)
    for name, shape in _fixed_shapes(importer, info).items():
        if (rule := rules.get(name, InputRule())).shape is None:
            rules[name] = replace(rule, shape=shape)
    return replace(spec, manifest=replace(spec.manifest, inputs=rules))


def check_importers_inputs(
    spec: ModelSpec, importer: Importer | None, info: ModelInfo, input_sets: Sequence[InputSet]
) -> None:
    """The build would reject such inputs, through no fault of TVM's."""
    where = f"{shown(spec.path)}: the importer's"
    for name, shape in _fixed_shapes(importer, info).items():
        for actual in {each.shapes[name] for each in input_sets} - {shape}:
            cause = (
                f"fixes {name!r} at {format_shape(shape)}, but it is {format_shape(actual)} here"
            )
            raise UsageError(f"{where} `shape_dict` {cause}; state its sizes in one place")
    dtypes = _option(importer, "dtype_dict")
    for each in info.inputs:
        if (dtype := dtypes.get(each.name, each.dtype)) != each.dtype:
            cause = f"makes {each.name!r} {dtype}, but the model takes {each.dtype}"
            raise UsageError(f"{where} `dtype_dict` {cause}; convert the model instead")


def _fixed_shapes(importer: Importer | None, info: ModelInfo) -> dict[str, tuple[int, ...]]:
    """A project's importer may also name the inputs of other models."""
    tensors = {each.name for each in info.inputs if each.kind == "tensor"}
    return {
        name: tuple(shape)
        for name, shape in _option(importer, "shape_dict").items()
        if name in tensors and isinstance(shape, list) and all(isinstance(n, int) for n in shape)
    }


def _option(importer: Importer | None, name: str) -> dict[str, Any]:
    value = importer.options.get(name) if importer else None
    return value if isinstance(value, dict) else {}
