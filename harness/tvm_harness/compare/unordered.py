"""Compares outputs whose order or tie-breaking may vary: top-k, detections and sets of rows."""

from collections.abc import Mapping

import numpy as np

from tvm_harness.compare.rules import UnorderedGroup, magnitudes_of, widened
from tvm_harness.wire.tensors import Tensor
from tvm_harness.wire.words import format_shape

Tensors = Mapping[str, Tensor]


class InvalidComparator(ValueError):
    """A manifest's comparator cannot apply to these outputs."""


def compare_top_k(
    actual: Tensors, reference: Tensors, ranked: Tensor, allowed: Tensors, axis: int
) -> str | None:
    """Any indices are accepted if they are distinct and point at the expected values.

    For each output, `allowed` has the allowance of each element of `ranked`.
    """
    for name, chosen in actual.items():
        wanted = reference[name]
        # TopK's second output is the int64 indices. Its first has the type of its input.
        is_index = chosen.dtype == np.int64 and (ranked.dtype != np.int64 or name == [*actual][-1])
        if is_index:
            if ((chosen < 0) | (chosen >= ranked.shape[axis])).any():
                return f"{name} holds an index out of range"
            if (np.diff(np.sort(chosen, axis), axis=axis) == 0).any():
                return f"{name} holds an index twice"
            chosen, wanted = (np.take_along_axis(ranked, i, axis) for i in (chosen, wanted))
        wanted = widened(wanted)
        wrong = ~_close(widened(chosen), wanted, _at_rank(wanted, ranked, allowed[name], axis))
        if wrong.any():
            place = tuple(np.argwhere(wrong)[0])
            what = (
                f"{name}{format_shape(place)} {'points at' if is_index else 'is'} {chosen[place]}"
            )
            return f"{wrong.sum()} of {wrong.size} places differ; {what}, not {wanted[place]:.7g}"
    return None


def _at_rank(wanted: Tensor, ranked: Tensor, allowed: Tensor, axis: int) -> Tensor:
    """For each rank, the widest allowance among the elements that could have that rank."""
    pool, amounts = (np.moveaxis(each, axis, -1) for each in (widened(ranked), allowed))
    widest = [
        np.where(_close(pool, place[..., None], 2 * amounts), amounts, 0.0).max(-1, initial=0.0)
        for place in np.moveaxis(wanted, axis, 0)
    ]
    return np.stack(widest, axis) if widest else wanted


def in_order_of(group: UnorderedGroup, run: Tensors, reference: Tensors) -> dict[str, Tensor]:
    """Reorder the rows of `run` to match the most similar rows of the reference."""
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial.distance import cdist

    axis = _row_axis(group, reference)
    ours, theirs = (
        np.nan_to_num(
            np.concatenate([_rows(side[n], axis) for n in reference], -1), posinf=0, neginf=0
        )
        for side in (run, reference)
    )
    sizes = magnitudes_of(theirs).max(1, keepdims=True, initial=1e-30)
    orders = [
        linear_sum_assignment(cdist(wanted, found, "cityblock"))[1]
        for wanted, found in zip(theirs / sizes, ours / sizes, strict=True)
    ]
    order = np.array(orders, int).reshape(*theirs.shape[:2], 1)
    return {
        name: np.take_along_axis(t.reshape(_rows(t, axis).shape), order, 1).reshape(t.shape)
        for name, t in run.items()
    }


def compare_rows(
    group: UnorderedGroup, actual: Tensors, reference: Tensors, amounts: Tensors
) -> str | None:
    """Match the rows one to one, in any order. A row is a slice through all the outputs."""
    axis = _row_axis(group, reference)
    if all(_close(widened(actual[n]), widened(reference[n]), amounts[n]).all() for n in reference):
        return None

    from scipy.optimize import linear_sum_assignment

    ours, theirs, allowed = (
        {name: _rows(side[name], axis) for name in side} for side in (actual, reference, amounts)
    )
    batches, count = next(iter(theirs.values())).shape[:2]
    for batch in range(batches):
        close = {
            name: np.array(
                [
                    _close(row, theirs[name][batch], allowed[name][batch]).all(-1)
                    for row in rows[batch]
                ]
            ).reshape(count, count)
            for name, rows in ours.items()
        }
        matches = np.logical_and.reduce(list(close.values()))
        if group.scores is not None and count:
            matches = matches | _tied_at_cut(theirs, ours, close, allowed, group.scores, batch)
        mine, other = linear_sum_assignment(matches, maximize=True)
        if (unmatched := mine[~matches[mine, other]]).size:
            row = ", ".join(f"{n}={rows[batch, unmatched[0]][:6]}" for n, rows in ours.items())
            return (
                f"{unmatched.size} of {count} rows have no match, first row {unmatched[0]}: {row}"
            )
    return None


def _tied_at_cut(
    theirs: Tensors, ours: Tensors, close: Tensors, allowed: Tensors, scores: str, batch: int
) -> Tensor:
    """The pairs of rows that need only match in score, because of a tie at the end of the list.

    The reference must show the tie in two different rows. A single last row or padding is not a
    tie, and some rows above the tie must remain to be checked.
    """
    wanted = theirs[scores][batch, :, 0]
    tied = wanted <= wanted.min() + allowed[scores][batch, :, 0]
    kinds = np.unique(np.concatenate([rows[batch, tied] for rows in theirs.values()], -1), axis=0)
    is_sane = np.logical_and.reduce([np.isfinite(rows[batch]).all(-1) for rows in ours.values()])
    is_real = len(kinds) > 1 and not tied.all()
    return np.asarray(close[scores] & tied[None, :] & is_sane[:, None] & is_real)


def _close(actual: Tensor, reference: Tensor, allowed: Tensor) -> Tensor:
    with np.errstate(invalid="ignore"):
        same = (actual == reference) | (np.isnan(actual) & np.isnan(reference))
        return np.asarray(same | (np.abs(actual - reference) <= allowed))


def _row_axis(group: UnorderedGroup, reference: Tensors) -> int:
    rank = max(tensor.ndim for tensor in reference.values())
    axis = group.axis
    if axis is None:
        axis = -1 if group.kind == "top-k" else max(rank - 2, 0)
    if axis < 0:
        axis += rank
    leading = {tensor.shape[: axis + 1] for tensor in reference.values()}
    if len(leading) != 1 or len(leading.pop()) != axis + 1 or axis < 0:
        shapes = ", ".join(f"{n} {format_shape(t.shape)}" for n, t in reference.items())
        raise InvalidComparator(f"the comparator's outputs share no axis {axis} of rows: {shapes}")
    return axis


def _rows(tensor: Tensor, axis: int) -> Tensor:
    """Reshape to (batches, rows, fields)."""
    before, after = tensor.shape[:axis], tensor.shape[axis + 1 :]
    return widened(tensor).reshape(int(np.prod(before)), tensor.shape[axis], int(np.prod(after)))
