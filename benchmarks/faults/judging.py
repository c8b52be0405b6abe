"""Compares a model's correct and faulty outputs with the reference."""

import contextlib
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import onnx
import onnxruntime

from collecting import Collected, Look
from kinds import OF_GRAPHS, OF_OUTPUTS
from tvm_harness.compare.outputs import judge_outputs
from tvm_harness.compare.rules import distances
from tvm_harness.compare.spread import Noise
from tvm_harness.in_onnx.allowance.measuring import measure_noise
from tvm_harness.in_onnx.models.graphs import declare, feeds_of
from tvm_harness.in_onnx.reference.runtime import ReferenceFailed, open_session, run_session
from tvm_harness.wire.tensors import Value

RULES = ("allowance", "allclose 1e-3", "allclose 1e-5")
_SEEDS_WITH_FAULTS, _PLACES = 2, 2
Outputs = list[Value]


@dataclass
class Tally:
    counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    kinds: set[str] = field(default_factory=set)
    remarks: list[str] = field(default_factory=list)


def judge(collected: Collected) -> Tally:
    """A build is one level with one seed. It fails if any of its input sets fails."""
    onnxruntime.set_default_logger_severity(4)  # it rejects some of the faulty graphs
    tally, of_tvm = Tally(), _rounding(collected)
    rounding = _with_onnxruntimes(collected, of_tvm)
    for seed, looks in enumerate(collected.looks):
        rules = _Rules(collected, looks)
        for level in looks[0].outputs:
            tally.counts["builds", ""] += 1
            failed = rules.failed_by([look.outputs[level] for look in looks])
            tally.counts.update(("false alarms", rule) for rule in failed)
            if RULES[0] in failed:
                tally.remarks.append(f"false alarm, seed {seed}, {level}: {rules.message}")
        for kind, clean, faulty in _faults(collected, seed) if seed < _SEEDS_WITH_FAULTS else ():
            excess, over_tvm = (
                max(map(_excess, clean, faulty, (by_set[look.name] for look in looks)))
                for by_set in (rounding, of_tvm)
            )
            failed = rules.failed_by(faulty) if over_tvm > 1 else []
            tally.counts["faults" if excess > 1 else "within rounding", ""] += 1
            if over_tvm > 1:
                tally.counts["past TVM's rounding", RULES[0] if RULES[0] in failed else ""] += 1
            if excess > 1:
                tally.kinds.add(kind)
                tally.counts.update(("caught", rule) for rule in failed)
                if RULES[0] not in failed:
                    tally.remarks.append(f"missed: {kind}, {excess:.2f} times the rounding")
    return tally


def _rounding(collected: Collected) -> dict[str, np.ndarray]:
    """The size of rounding errors, measured independently of the allowance.

    For each kind of input set and each output, this is the largest difference of any correct build.
    """
    largest: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(collected.criteria.names)))
    for look in (look for looks in collected.looks for look in looks):
        for outputs in look.outputs.values():
            largest[look.name] = np.maximum(largest[look.name], _changes(look.expected, outputs))
    return largest


def _with_onnxruntimes(
    collected: Collected, of_tvm: dict[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """TVM's levels round in similar ways. onnxruntime with its optimisations on adds variety."""
    options, largest, model = onnxruntime.SessionOptions(), dict(of_tvm), onnx.load(collected.model)
    # Without this, its 8-bit kernels saturate on some CPUs, which is not a rounding error.
    options.add_session_config_entry("session.x64quantprecision", "1")
    options.intra_op_num_threads = 1
    declare(model, {})
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    for look in (look for looks in collected.looks for look in looks):
        outputs = run_session(session, feeds_of(model.graph, look.inputs))
        largest[look.name] = np.maximum(largest[look.name], _changes(look.expected, outputs))
    # The first set and the "other values" come from the same distribution, so pool them.
    alike = [name for name in largest if name != "large values"]
    return largest | dict.fromkeys(alike, np.max([largest[name] for name in alike], axis=0))


def _changes(clean: Outputs, faulty: Outputs) -> list[float]:
    pairs = ((np.asarray(a), np.asarray(b)) for a, b in zip(clean, faulty, strict=False))
    return [distances(b, a).max() if a.shape == b.shape else math.inf for a, b in pairs]


def _excess(clean: Outputs, faulty: Outputs, rounding: np.ndarray) -> float:
    return float(np.max(_changes(clean, faulty) / np.maximum(rounding, 1e-300)))


def _faults(collected: Collected, seed: int) -> Iterator[tuple[str, list[Outputs], list[Outputs]]]:
    """Each fault, with the outputs of every input set without and with the fault."""
    looks, random = collected.looks[seed], np.random.default_rng(seed)
    clean = [next(iter(look.outputs.values())) for look in looks]
    for kind, plant in OF_OUTPUTS.items():
        index, where = random.integers(len(clean[0])), random.integers(2**32)
        faulty = [list(outputs) for outputs in clean]
        for outputs in faulty:
            output = np.asarray(outputs[index])
            with contextlib.suppress(IndexError):  # its last axis has one element
                values = plant(output.astype(np.float64), np.random.default_rng(where))
                outputs[index] = values.reshape(output.shape).astype(output.dtype)
        yield kind, clean, faulty
    whole = onnx.load(collected.model)
    declare(whole, {})
    for kind, (operators, change) in OF_GRAPHS.items():
        places = [place for place, node in enumerate(whole.graph.node) if node.op_type in operators]
        planted = 0
        for place in random.permutation(places)[: 10 * _PLACES]:
            model = onnx.ModelProto()
            model.CopyFrom(whole)
            if planted == _PLACES or change(model.graph, model.graph.node[place]) is False:
                continue
            with contextlib.suppress(ReferenceFailed):
                session = open_session(model, collected.model.parent)
                faulty = [
                    run_session(session, feeds_of(model.graph, each.inputs)) for each in looks
                ]
                planted += 1
                yield kind, [look.expected for look in looks], faulty


class _Rules:
    def __init__(self, collected: Collected, looks: list[Look]) -> None:
        self._model, self._criteria, self._looks = collected.model, collected.criteria, looks
        self._noise = cache(self._measure)
        self.message = ""

    def failed_by(self, outputs: list[Outputs]) -> list[str]:
        def fails(rule: str, index: int) -> bool:
            look, actual = self._looks[index], outputs[index]
            if rule == RULES[0]:
                found = judge_outputs(
                    self._criteria, actual, look.expected, lambda n: self._noise(index, n)
                )
                self.message = f"{look.name}: {found.message}"
                return found.aspect is not None
            tolerance = float(rule.split()[1])
            return not all(
                np.shape(a) == np.shape(b) and np.allclose(a, b, tolerance, tolerance)
                for a, b in zip(actual, look.expected, strict=False)
            )

        return [rule for rule in RULES if any(fails(rule, i) for i in range(len(outputs)))]

    def _measure(self, index: int, runs: int) -> Noise | str:
        model, inputs = onnx.load(self._model), self._looks[index].inputs
        return measure_noise(model, self._model.parent, inputs, self._criteria, runs, math.inf)
