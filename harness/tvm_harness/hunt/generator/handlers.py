"""Handles the jobs of a hunt. Each writes a graph's files."""

import contextlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from tvm_harness.core.errors import UsageError
from tvm_harness.hunt import jobs as jobs
from tvm_harness.hunt.generator.evaluating import evaluate, outputs_of
from tvm_harness.hunt.generator.features import features_of
from tvm_harness.hunt.generator.generating import generate, generated_operators
from tvm_harness.hunt.generator.graph_spec import GraphSpec, InvalidGraph, read_graph_spec
from tvm_harness.hunt.generator.seeds import cut_seed_graphs
from tvm_harness.hunt.generator.simplifying import changes_of
from tvm_harness.hunt.generator.text_format import read_text_graph, save_as_text
from tvm_harness.in_onnx.models.interface import describe
from tvm_harness.in_onnx.models.loading import is_text, load_model
from tvm_harness.in_onnx.reference.exposing import graph_of
from tvm_harness.store.files import shown
from tvm_harness.wire import tensors
from tvm_harness.wire.archives import write_archive
from tvm_harness.wire.tensors import Value


def generate_graph(job: jobs.GenerateGraph) -> jobs.GeneratedGraph:
    spec, plan, uses_seed_graph = generate(job)
    generated = _written(spec, evaluate(spec), job.output)
    return replace(generated, plan=plan, uses_seed_graph=uses_seed_graph)


def load_graph(job: jobs.LoadGraph) -> jobs.GeneratedGraph:
    load_model(job.model)
    try:
        spec = read_text_graph(job.model) if is_text(job.model) else read_graph_spec(job.model)
        return _written(spec, evaluate(spec), job.output)
    except (InvalidGraph, OSError, ValueError, TypeError, OverflowError) as error:
        raise UsageError(f"{shown(job.model)}: cannot be used with its inputs: {error}") from None


def simplify(job: jobs.Simplify) -> jobs.Simplified:
    whole, names = read_graph_spec(job.model), list[str]()
    for change in changes_of(whole, evaluate(whole)):
        if change.name not in job.tried:
            names.append(change.name)
            with contextlib.suppress(InvalidGraph):
                values = evaluate(spec := change.spec.pruned())
                if all(_is_result(spec, name, values) for name in spec.outputs):
                    generated = _written(spec, values, job.output)
                    return jobs.Simplified(tuple(names), generated, change.is_swap)
    return jobs.Simplified(tuple(names))


def _is_result(spec: GraphSpec, name: str, values: Mapping[str, Value]) -> bool:
    makers = [call.op for call in spec.calls if name in call.outputs]
    return makers != ["Optional"] and isinstance(values[name], np.ndarray)


def _written(spec: GraphSpec, values: dict[str, Value], path: Path) -> jobs.GeneratedGraph:
    model, feeds = spec.model(values), spec.feeds
    path.write_bytes(model.SerializeToString())
    with path.with_suffix(".inputs.npz").open("wb") as file:
        write_archive(file, feeds)
    tensors.write(path.with_suffix(".fed.tensors"), list(feeds.values()))
    # Do not use `values`: onnxruntime rounds a float16 tensor only if it is an output.
    tensors.write(path.with_suffix(".expected.tensors"), outputs_of(spec))
    dims = {
        symbol: feeds[name].shape[axis]
        for name, axes in spec.symbols.items()
        for axis, symbol in axes.items()
    }
    graph, features = graph_of(model, values), features_of(spec, values)
    return jobs.GeneratedGraph(str(path), describe(model, ()), graph, dims, features)


HANDLERS = (
    jobs.GenerateGraph.handled_by(generate_graph),
    jobs.ListGeneratedOperators.handled_by(lambda job: generated_operators(job.operators)),
    jobs.LoadGraph.handled_by(load_graph),
    jobs.Simplify.handled_by(simplify),
    jobs.SaveAsText.handled_by(save_as_text),
    jobs.CutSeedGraphs.handled_by(cut_seed_graphs),
)
