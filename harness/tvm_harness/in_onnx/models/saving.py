"""Saves a model to a folder other than the one that has its external data."""

from pathlib import Path

import onnx

from tvm_harness.in_onnx.models.graphs import all_tensors


def embed_data(model: onnx.ModelProto, folder: Path) -> bool:
    """Return whether any data was external. onnx's own loader rejects a download cache's links."""
    external = [t for t in all_tensors(model.graph) if t.data_location == t.EXTERNAL]
    for tensor in external:
        fields = {entry.key: entry.value for entry in tensor.external_data}
        with (folder / fields["location"]).open("rb") as file:
            file.seek(int(fields.get("offset", 0)))
            tensor.raw_data = file.read(int(fields.get("length", -1)))
        tensor.data_location = tensor.DEFAULT
        del tensor.external_data[:]
    return bool(external)


def save_model(model: onnx.ModelProto, folder: Path, output: Path) -> None:
    """Data that was external in `folder` goes into one file beside the output."""
    has_data, location = embed_data(model, folder), f"{output.name}.data"
    onnx.save(model, output, "protobuf", save_as_external_data=has_data, location=location)
