"""Generates arguments for the operators that slide a window over an image, or resample one."""

from typing import Any

import numpy as np

from tvm_harness.hunt.generator.graph_builder import GraphBuilder, Operand

_COORDINATES = (
    *("half_pixel", "asymmetric", "asymmetric", "align_corners", "pytorch_half_pixel"),
    *("half_pixel_symmetric", None, None),
)


def divisor(builder: GraphBuilder, size: int) -> int:
    return builder.pick(*(n for n in range(1, max(size, 1) + 1) if size % n == 0))


def convolution(builder: GraphBuilder, x: Operand, is_plain: bool = False) -> dict[str, Any]:
    kernel, window = _window(builder, x)
    group = divisor(builder, x.shape[1]) if builder.chance(0.4) else 1
    channels = group * builder.pick(1, 2, 3, 4, 8)
    constant = builder.pick(1.0, 1.0, 0.3)
    weight = builder.fresh((channels, x.shape[1] // group, *kernel), x.dtype, (-1, 1), constant)
    bias = builder.maybe(builder.fresh((channels,), x.dtype, constant=constant))
    given = {"W": weight, "B": bias, "group": group if group > 1 else None}
    return given if is_plain else given | window | {"kernel_shape": builder.maybe(kernel)}


def transposed_convolution(builder: GraphBuilder, x: Operand) -> dict[str, Any]:
    kernel, window = _window(builder, x)
    group, each = divisor(builder, x.shape[1]) if builder.chance(0.3) else 1, builder.pick(1, 2, 3)
    extra = [builder.rng.randrange(stride) for stride in window["strides"] or ()]
    return window | {
        "W": builder.fresh((x.shape[1], each, *kernel), x.dtype, (-1, 1), 0.8),
        "B": builder.maybe(builder.fresh((group * each,), x.dtype, constant=0.8)),
        "group": group if group > 1 else None,
        "output_padding": builder.maybe(extra),
    }


def pool(builder: GraphBuilder, x: Operand) -> dict[str, Any]:
    kernel, window = _window(builder, x)
    if window["pads"]:
        window["pads"] = [min(p, k - 1) for p, k in zip(window["pads"], kernel * 2, strict=True)]
    return window | {"kernel_shape": kernel, "p": builder.pick(None, 1, 3)}


def resize(builder: GraphBuilder, x: Operand) -> dict[str, Any]:
    kept, mode = (
        (x.rank - 2) if x.rank < 3 else 2,
        builder.pick("nearest", "nearest", "linear", "cubic"),
    )
    scales = [1.0] * kept + builder.several(x.rank - kept, 0.5, 0.75, 1.0, 1.5, 2.0, 2.0, 3.0)
    sizes = [*x.shape[:kept], *(builder.rng.randint(1, 9) for _ in x.shape[kept:])]
    by_scales = builder.chance()
    axes = builder.maybe(list(range(kept, x.rank)), 0.15) if builder.spec.opset >= 18 else None
    first = kept if axes else 0
    rounding = builder.pick(None, "floor", "ceil", "round_prefer_ceil")
    return {
        "scales": scales[first:] if by_scales else None,
        "sizes": None if by_scales else sizes[first:],
        "axes": axes,
        "mode": mode,
        "nearest_mode": rounding if mode == "nearest" else None,
        "coordinate_transformation_mode": builder.pick(*_COORDINATES),
        "antialias": builder.maybe(1, 0.15) if mode != "nearest" else None,
        "exclude_outside": builder.maybe(1, 0.3) if mode == "cubic" else None,
        "cubic_coeff_a": builder.maybe(-0.5, 0.3) if mode == "cubic" else None,
        "keep_aspect_ratio_policy": builder.pick(None, "not_larger")
        if axes and not by_scales
        else None,
    }


def grid_sample(builder: GraphBuilder, x: Operand) -> dict[str, Any]:
    shape = (x.shape[0], *builder.several(x.rank - 2, 1, 2, 3), x.rank - 2)
    cubic = "cubic" if builder.spec.opset >= 20 else "bicubic"
    return {
        "grid": builder.fresh(shape, x.dtype, (-1.3, 1.3), 0.3),
        "mode": builder.pick(None, None, "nearest", cubic),
        "padding_mode": builder.pick(None, "border", "reflection"),
    }


def regions(builder: GraphBuilder, x: Operand) -> dict[str, Any]:
    count = builder.pick(1, 2, 3)
    corners = np.sort(builder.numbers.random((count, 2, 2)), 1) * (np.array(x.shape[:1:-1]) - 1)
    return {
        "rois": builder.given(corners.reshape(count, 4), x.dtype, 0.3),
        "batch_indices": builder.given(
            builder.numbers.integers(0, x.shape[0], count), "int64", 0.3
        ),
        "output_height": builder.pick(None, 2, 3),
        "output_width": builder.pick(None, 2, 3),
        "sampling_ratio": builder.pick(None, 1, 2),
        "coordinate_transformation_mode": builder.maybe("output_half_pixel"),
    }


def whole_regions(builder: GraphBuilder, x: Operand) -> dict[str, Any]:
    count = builder.pick(1, 2, 3)
    corners = np.sort(builder.numbers.integers(0, x.shape[:1:-1], (count, 2, 2)), 1).reshape(
        count, 4
    )
    rois = np.column_stack([builder.numbers.integers(0, x.shape[0], count), corners])
    return {"rois": builder.given(rois, x.dtype, 0.3), "pooled_shape": builder.several(2, 1, 2, 3)}


def _window(builder: GraphBuilder, x: Operand) -> tuple[list[int], dict[str, Any]]:
    count = x.rank - 2
    wanted = zip(builder.several(count, 1, 2, 2, 3, 3, 5), x.shape[2:], strict=True)
    kernel = [min(size, room + builder.chance(0.2)) for size, room in wanted]
    automatic = builder.maybe(builder.pick("SAME_UPPER", "SAME_LOWER", "VALID"), 0.15)
    return kernel, {
        "strides": builder.maybe(builder.several(count, 1, 2, 2, 3)),
        "dilations": builder.maybe(builder.several(count, 1, 2, 2, 3), 0.3),
        "pads": None if automatic else builder.maybe(builder.several(2 * count, 0, 1, 1, 2), 0.6),
        "auto_pad": automatic,
    }
