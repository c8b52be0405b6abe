"""Opens a model file, or explains why it cannot be opened."""

import os
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from tvm_harness.core.errors import UsageError
from tvm_harness.in_onnx.models.graphs import all_tensors, reads, subgraphs
from tvm_harness.store.files import read_text, shown, unparsable
from tvm_harness.wire.words import shortened

_DEEPEST = 30
_MAX_PARSE_ERROR_LENGTH = 300


def is_text(path: Path) -> bool:
    return path.suffix.lower() == ".onnxtxt"


def load_model(path: Path) -> onnx.ModelProto:
    """The model without its external data, and with its nodes in order."""
    model = read_model(path)
    sort_nodes(model.graph, path)
    return model


def read_model(path: Path) -> onnx.ModelProto:
    try:
        model = (
            _parse_text(path)
            if is_text(path)
            else onnx.load(path, format="protobuf", load_external_data=False)
        )
    except OSError as error:
        raise UsageError(f"{shown(path)}: {error.strerror}") from None
    except DecodeError as error:
        if "MaxDepth" in str(error):
            limit = f"{_DEEPEST} levels, which is the limit of protobuf and onnxruntime"
            raise UsageError(
                f"{shown(path)}: its subgraphs are nested deeper than {limit}"
            ) from None
        raise _not_a_model(path, f"{path.stat().st_size} bytes cannot be parsed") from None
    if not model.graph.output or not model.opset_import:
        lacks = "operator set" if model.graph.output else "graph with outputs"
        raise _not_a_model(path, f"it has no {lacks}")
    return model


def sort_nodes(graph: onnx.GraphProto, path: Path) -> bool:
    """Return whether a node moved. onnxruntime's float16 converter writes nodes out of order."""
    inner = [sort_nodes(each, path) for node in graph.node for each in subgraphs(node)]
    given = {"", *(value.name for value in (*graph.input, *graph.initializer))}
    maker = {name: at for at, n in enumerate(graph.node) for name in n.output if name not in given}
    needs = [[maker[name] for name in reads(node) if name in maker] for node in graph.node]
    if all(need < at for at, each in enumerate(needs) for need in each):
        return any(inner)
    try:
        order = TopologicalSorter(dict(enumerate(needs))).static_order()
        nodes = [graph.node[at] for at in order]
    except CycleError as error:
        node = graph.node[error.args[1][0]]
        cause = f"the {node.op_type} that makes {node.output[0]!r} depends on its own result"
        raise UsageError(f"{shown(path)}: not a valid ONNX model: {cause}") from None
    graph.node.extend(nodes)
    del graph.node[: len(nodes)]
    return True


def _parse_text(path: Path) -> onnx.ModelProto:
    text = read_text(path)
    try:
        return onnx.parser.parse_model(text)
    except onnx.parser.ParseError as error:
        said = error.args[0].decode() if isinstance(error.args[0], bytes) else str(error)
        # The parser quotes the whole line, which may be the whole file.
        said = shortened(" ".join(said.split()), _MAX_PARSE_ERROR_LENGTH)
        cause = _mistaken_for_a_model(path) or f"not valid ONNX text: {said}"
        raise unparsable(path, text, cause) from None


def _not_a_model(path: Path, detail: str) -> UsageError:
    cause = _mistaken_for_a_model(path) or f"truncated, or not an ONNX model ({detail})"
    return UsageError(f"{shown(path)}: {cause}")


def _mistaken_for_a_model(path: Path) -> str | None:
    with path.open("rb") as file:
        head = file.read(200)
    if not head.strip():
        return "the file is empty"
    if _is_pointer(head):
        return "a Git LFS pointer, not a model; run `git lfs pull`"
    if head.lstrip().lower().startswith((b"<!doctype html", b"<html")):
        return "a web page, not a model; download the raw file"
    if head.startswith(b"PK\x03\x04"):
        if path.suffix.lower() in (".pt2", ".pt", ".pth"):
            return "a PyTorch file, not an ONNX model; export it with torch.onnx.export"
        return "a zip archive, not an ONNX model; unpack it, or export it if it is a checkpoint"
    return None


def external_files(model: onnx.ModelProto, path: Path) -> list[str]:
    """The model's data files. Each is checked to exist and to be long enough."""
    ends: dict[str, int] = {}
    for tensor in all_tensors(model.graph):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            fields = {entry.key: entry.value for entry in tensor.external_data}
            end = int(fields.get("offset", 0)) + int(fields.get("length", 0))
            location = fields.get("location", "")
            ends[location] = max(end, ends.get(location, 0))
    for location, end in ends.items():
        data = path.parent / location
        about = f"{shown(path)}: its external data {location!r}"
        if os.path.normpath(location).split("/")[0] in ("..", ""):
            raise UsageError(f"{about} is outside the model's folder, which ONNX forbids")
        if not data.is_file():
            raise UsageError(f"{about} is missing; put it beside the model")
        with data.open("rb") as file:
            if _is_pointer(file.read(200)):
                raise UsageError(f"{about} is a Git LFS pointer; run `git lfs pull`")
        if data.stat().st_size < end:
            raise UsageError(f"{about} is truncated: {data.stat().st_size} of {end} bytes")
    return sorted(ends)


def _is_pointer(head: bytes) -> bool:
    return head.startswith(b"version https://git-lfs")
