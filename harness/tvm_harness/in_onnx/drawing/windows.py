"""Draws the arguments of the operators that slide a window over an image, or resample one."""

from typing import Any

import numpy as np

from tvm_harness.in_onnx.drawing.canvas import Canvas, Operand

_COORDINATES = (
    *("half_pixel", "asymmetric", "asymmetric", "align_corners", "pytorch_half_pixel"),
    *("half_pixel_symmetric", None, None),
)


def divisor(d: Canvas, size: int) -> int:
    return d.pick(*(n for n in range(1, max(size, 1) + 1) if size % n == 0))


def convolution(d: Canvas, x: Operand, is_plain: bool = False) -> dict[str, Any]:
    kernel, window = _window(d, x)
    group = divisor(d, x.shape[1]) if d.chance(0.4) else 1
    channels = group * d.pick(1, 2, 3, 4, 8)
    constant = d.pick(1.0, 1.0, 0.3)
    weight = d.fresh((channels, x.shape[1] // group, *kernel), x.dtype, (-1, 1), constant)
    bias = d.maybe(d.fresh((channels,), x.dtype, constant=constant))
    given = {"W": weight, "B": bias, "group": group if group > 1 else None}
    return given if is_plain else given | window | {"kernel_shape": d.maybe(kernel)}


def transposed_convolution(d: Canvas, x: Operand) -> dict[str, Any]:
    kernel, window = _window(d, x)
    group, each = divisor(d, x.shape[1]) if d.chance(0.3) else 1, d.pick(1, 2, 3)
    extra = [d.dice.randrange(stride) for stride in window["strides"] or ()]
    return window | {
        "W": d.fresh((x.shape[1], each, *kernel), x.dtype, (-1, 1), 0.8),
        "B": d.maybe(d.fresh((group * each,), x.dtype, constant=0.8)),
        "group": group if group > 1 else None,
        "output_padding": d.maybe(extra),
    }


def pool(d: Canvas, x: Operand) -> dict[str, Any]:
    kernel, window = _window(d, x)
    if window["pads"]:
        window["pads"] = [min(p, k - 1) for p, k in zip(window["pads"], kernel * 2, strict=True)]
    return window | {"kernel_shape": kernel, "p": d.pick(None, 1, 3)}


def resize(d: Canvas, x: Operand) -> dict[str, Any]:
    kept, mode = (x.rank - 2) if x.rank < 3 else 2, d.pick("nearest", "nearest", "linear", "cubic")
    scales = [1.0] * kept + d.several(x.rank - kept, 0.5, 0.75, 1.0, 1.5, 2.0, 2.0, 3.0)
    sizes = [*x.shape[:kept], *(d.dice.randint(1, 9) for _ in x.shape[kept:])]
    by_scales = d.chance()
    axes = d.maybe(list(range(kept, x.rank)), 0.15) if d.draft.opset >= 18 else None
    first = kept if axes else 0
    rounding = d.pick(None, "floor", "ceil", "round_prefer_ceil")
    return {
        "scales": scales[first:] if by_scales else None,
        "sizes": None if by_scales else sizes[first:],
        "axes": axes,
        "mode": mode,
        "nearest_mode": rounding if mode == "nearest" else None,
        "coordinate_transformation_mode": d.pick(*_COORDINATES),
        "antialias": d.maybe(1, 0.15) if mode != "nearest" else None,
        "exclude_outside": d.maybe(1, 0.3) if mode == "cubic" else None,
        "cubic_coeff_a": d.maybe(-0.5, 0.3) if mode == "cubic" else None,
        "keep_aspect_ratio_policy": d.pick(None, "not_larger") if axes and not by_scales else None,
    }


def grid_sample(d: Canvas, x: Operand) -> dict[str, Any]:
    shape = (x.shape[0], *d.several(x.rank - 2, 1, 2, 3), x.rank - 2)
    cubic = "cubic" if d.draft.opset >= 20 else "bicubic"
    return {
        "grid": d.fresh(shape, x.dtype, (-1.3, 1.3), 0.3),
        "mode": d.pick(None, None, "nearest", cubic),
        "padding_mode": d.pick(None, "border", "reflection"),
    }


def regions(d: Canvas, x: Operand) -> dict[str, Any]:
    count = d.pick(1, 2, 3)
    corners = np.sort(d.numbers.random((count, 2, 2)), 1) * (np.array(x.shape[:1:-1]) - 1)
    return {
        "rois": d.given(corners.reshape(count, 4), x.dtype, 0.3),
        "batch_indices": d.given(d.numbers.integers(0, x.shape[0], count), "int64", 0.3),
        "output_height": d.pick(None, 2, 3),
        "output_width": d.pick(None, 2, 3),
        "sampling_ratio": d.pick(None, 1, 2),
        "coordinate_transformation_mode": d.maybe("output_half_pixel"),
    }


def whole_regions(d: Canvas, x: Operand) -> dict[str, Any]:
    count = d.pick(1, 2, 3)
    corners = np.sort(d.numbers.integers(0, x.shape[:1:-1], (count, 2, 2)), 1).reshape(count, 4)
    rois = np.column_stack([d.numbers.integers(0, x.shape[0], count), corners])
    return {"rois": d.given(rois, x.dtype, 0.3), "pooled_shape": d.several(2, 1, 2, 3)}


def _window(d: Canvas, x: Operand) -> tuple[list[int], dict[str, Any]]:
    count = x.rank - 2
    wanted = zip(d.several(count, 1, 2, 2, 3, 3, 5), x.shape[2:], strict=True)
    kernel = [min(size, room + d.chance(0.2)) for size, room in wanted]
    automatic = d.maybe(d.pick("SAME_UPPER", "SAME_LOWER", "VALID"), 0.15)
    return kernel, {
        "strides": d.maybe(d.several(count, 1, 2, 2, 3)),
        "dilations": d.maybe(d.several(count, 1, 2, 2, 3), 0.3),
        "pads": None if automatic else d.maybe(d.several(2 * count, 0, 1, 1, 2), 0.6),
        "auto_pad": automatic,
    }
