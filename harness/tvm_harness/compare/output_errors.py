"""Measures the largest error, the cosine similarity and the top-1 agreement of each output."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence

import numpy as np

from tvm_harness.compare.rules import Criteria, distances, widened
from tvm_harness.core.accuracy import OutputError
from tvm_harness.wire.tensors import Tensor, Value

_SCORES = re.compile("logit|score|prob|softmax", re.IGNORECASE)
_FEATURES = re.compile("embed|hidden|pool|feat|state|box", re.IGNORECASE)
NamedValues = Mapping[str, Value]


def comparable_outputs(criteria: Criteria) -> list[str]:
    """An output that is random, or whose order may vary, has no error element by element."""
    unordered = {name for group in criteria.groups for name in group.outputs}
    return [n for n in criteria.names if n not in unordered and not criteria.rules[n].is_random]


def errors_of(
    names: Sequence[str], samples: Sequence[tuple[NamedValues, NamedValues]]
) -> dict[str, OutputError]:
    """Each sample has the actual outputs and the expected ones.

    An output is left out if it has no numbers, or if its two shapes ever differ.
    """
    errors = {}
    for name in names:
        pairs = [pair for ours, theirs in samples for pair in _paired(ours[name], theirs.get(name))]
        if all(ours.shape == theirs.shape for ours, theirs in pairs) and (
            filled := [pair for pair in pairs if pair[0].size and pair[1].dtype.kind not in "OUSc"]
        ):
            errors[name] = _error_of(name, filled)
    return errors


def _paired(ours: Value, theirs: Value) -> list[tuple[Tensor, Tensor]]:
    if isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        return [pair for items in zip(ours, theirs, strict=True) for pair in _paired(*items)]
    are_tensors = isinstance(ours, np.ndarray) and isinstance(theirs, np.ndarray)
    return [(np.asarray(ours), np.asarray(theirs))] if are_tensors else []


def _error_of(name: str, pairs: Sequence[tuple[Tensor, Tensor]]) -> OutputError:
    largest = max(float(distances(ours, theirs).max()) for ours, theirs in pairs)
    cosines = [cosine for pair in pairs if (cosine := _cosine(*pair)) is not None]
    lowest = min(cosines) if len(cosines) == len(pairs) else None
    error = (largest if math.isfinite(largest) else None, lowest)
    if not all(_holds_class_scores(name, theirs) for _, theirs in pairs):
        return OutputError(*error)
    agreed = np.concatenate([_agrees_on_the_best(*pair) for pair in pairs])
    return OutputError(*error, float(agreed.mean()), agreed.size)


def _cosine(actual: Tensor, expected: Tensor) -> float | None:
    ours, theirs = widened(actual).ravel(), widened(expected).ravel()
    are_finite = np.isfinite(ours) & np.isfinite(theirs)
    ours, theirs = ours[are_finite], theirs[are_finite]
    if not (ours.any() and theirs.any()):
        return None if ours.any() or theirs.any() else 1.0
    ours, theirs = ours / np.abs(ours).max(), theirs / np.abs(theirs).max()
    return float(np.clip(ours @ theirs / np.sqrt((ours @ ours) * (theirs @ theirs)), -1, 1))


def _as_rows(scores: Tensor) -> Tensor:
    """A classifier that ends in a convolution gives `[N, classes, 1, 1]`."""
    is_pooled = scores.ndim == 4 and scores.shape[2:] == (1, 1)
    return scores[:, :, 0, 0] if is_pooled else scores


def _holds_class_scores(name: str, expected: Tensor) -> bool:
    rows = _as_rows(expected)
    is_named = bool(_SCORES.search(name))
    if not (rows.ndim and rows.shape[-1] > 1 and ("float" in rows.dtype.name or is_named)):
        return False
    return rows.ndim <= 3 if is_named else rows.ndim == 2 and not _FEATURES.search(name)


def _agrees_on_the_best(actual: Tensor, expected: Tensor) -> Tensor:
    """Among classes that tie in the expected scores, any is the best."""
    ours, theirs = (widened(_as_rows(each)) for each in (actual, expected))
    chosen = np.take_along_axis(theirs, ours.argmax(-1)[..., None], -1)[..., 0]
    return np.asarray((chosen == theirs.max(-1)) | (ours.argmax(-1) == theirs.argmax(-1))).ravel()
