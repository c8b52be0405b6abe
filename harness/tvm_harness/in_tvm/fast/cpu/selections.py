"""Lowers NonMaxSuppression and TopK to kernels that order only the elements that they select.

TVM sorts every row, and its suppression then compares each selected box with all later ones.
"""

import math

from tvm import IRModule, relax
from tvm.target import Target

from tvm_harness.in_tvm.fast.calls import folded_values, rewrite_calls, sizes_of, static_size
from tvm_harness.in_tvm.fast.cpu.scripts import around_axis, call_script

# Beyond this many, moving the best elements aside for a new one takes longer than a sort.
_MOST_OF_THE_BEST = 512
_RANKED_TYPES = ("float16", "float32", "float64", "int32", "int64")

# A key in the heap orders by the bits of a positive score, and then by how many boxes follow.
# `kept` holds the corners and the area of each selected box.
_SUPPRESSION = """
@T.prim_func(private=True, s_tir=True)
def suppress(
    b: T.handle, s: T.handle, o: T.handle, end: T.Buffer((2,), "int64"), h: T.handle, k: T.handle
):
    images, classes, n, room = T.int64(), T.int64(), T.int64(), T.int64()
    boxes = T.match_buffer(b, (images, n, 4), "float32")
    scores = T.match_buffer(s, (images, classes, n), "float32")
    selected = T.match_buffer(o, (room, 3), "int64")
    heap = T.match_buffer(h, (n,), "int64")
    kept = T.match_buffer(k, (5, n), "float32")
    with T.sblock("root"):
        total = T.int64(0)
        for image, kind in T.grid(images, classes):
            size = T.int64(0)
            for i in range(n):
                if scores[image, kind, i] > T.float32({least!r}):
                    bits = T.Cast("int64", T.reinterpret("int32", scores[image, kind, i]))
                    heap[size] = bits * n + (n - 1 - i)
                    size = size + 1
            count = T.int64(0)
            unordered = size // 2
            while size > 0 and count < T.int64({most}):
                key = T.int64(0)
                if unordered > 0:
                    unordered = unordered - 1
                    key = heap[unordered]
                else:
                    box = n - 1 - heap[0] % n
                    top = T.min(boxes[image, box, 0], boxes[image, box, 2])
                    left = T.min(boxes[image, box, 1], boxes[image, box, 3])
                    bottom = T.max(boxes[image, box, 0], boxes[image, box, 2])
                    right = T.max(boxes[image, box, 1], boxes[image, box, 3])
                    kept[0, count] = top
                    kept[1, count] = left
                    kept[2, count] = bottom
                    kept[3, count] = right
                    kept[4, count] = (bottom - top) * (right - left)
                    hits = T.int32(0)
                    for j in range(count):
                        height = T.min(kept[2, j], bottom) - T.max(kept[0, j], top)
                        width = T.min(kept[3, j], right) - T.max(kept[1, j], left)
                        shared = T.max(T.float32(0), height) * T.max(T.float32(0), width)
                        union = kept[4, j] + kept[4, count] - shared
                        hits = hits + T.Cast("int32", shared / union >= T.float32({overlap!r}))
                    if hits == 0:
                        selected[total, 0] = image
                        selected[total, 1] = kind
                        selected[total, 2] = box
                        total = total + 1
                        count = count + 1
                    size = size - 1
                    key = heap[size]
                hole = unordered
                child = 2 * hole + 1
                while child < size:
                    child = child + T.Cast("int64", heap[T.min(child + 1, size - 1)] > heap[child])
                    if heap[child] > key:
                        heap[hole] = heap[child]
                        hole = child
                        child = 2 * hole + 1
                    else:
                        child = size
                heap[hole] = key
        end[0] = total
        end[1] = T.int64(3)
"""
# Each element that beats the last of the best so far is inserted among them, after any equal ones.
_TOP_K = """
@T.prim_func(private=True, s_tir=True)
def top_k(x: T.handle, v: T.handle, p: T.handle):
    outer, n, inner = T.int64(), T.int64(), T.int64()
    data = T.match_buffer(x, (outer, n, inner), "{dtype}")
    best = T.match_buffer(v, (outer, {k}, inner), "{dtype}")
    places = T.match_buffer(p, (outer, {k}, inner), "int64")
    with T.sblock("root"):
        for row in T.parallel(outer):
            at = T.alloc_buffer((1,), "int64")
            for column, i in T.grid(inner, n):
                if i < {k} or data[row, i, column] {beats} best[row, {k} - 1, column]:
                    at[0] = T.min(i, T.int64({k} - 1))
                    while at[0] > 0 and (
                        data[row, i, column] {beats} best[row, T.max(at[0] - 1, 0), column]
                    ):
                        best[row, at[0], column] = best[row, at[0] - 1, column]
                        places[row, at[0], column] = places[row, at[0] - 1, column]
                        at[0] = at[0] - 1
                    best[row, at[0], column] = data[row, i, column]
                    places[row, at[0], column] = i
"""


def lower_selections(module: IRModule, _target: Target) -> IRModule:
    suppression = "relax.vision.all_class_non_max_suppression"
    return rewrite_calls(module, {suppression: _suppression, "relax.topk": _top_k})


def _suppression(builder: relax.BlockBuilder, call: relax.Call) -> relax.Expr | None:
    """TVM's own kernel has special cases for negative scores, and for no overlap at all."""
    boxes, scores, *limits = call.args
    sizes, values = sizes_of(scores), [folded_values(builder, each) for each in limits]
    numbers = [each.item() for each in values if each is not None]
    if not sizes or len(sizes) != 3 or len(numbers) != 3 or str(call.attrs.output_format) != "onnx":
        return None
    most, overlap, least = numbers
    is_usual = most > 0 and 0 < overlap < math.inf and 0 <= least < math.inf
    if not is_usual or any(str(each.ty.dtype) != "float32" for each in (boxes, scores)):
        return None
    images, classes, count = sizes
    room = images * classes * (min(most, static_size(count) or 0) or count)
    shapes = (((room, 3), "int64"), ((2,), "int64"), ((count,), "int64"), ((5, count), "float32"))
    text = _SUPPRESSION.format(most=most, overlap=overlap, least=least)
    types = [relax.TensorType(*each) for each in shapes]
    selected, end, *_ = call_script(builder, "non_max_suppression", text, [boxes, scores], types)
    begin, strides = (relax.const([n, n], "int64") for n in (0, 1))
    trimmed = builder.emit(relax.op.dynamic_strided_slice(selected, begin, end, strides))
    return relax.Tuple([trimmed, builder.emit(relax.op.strided_slice(end, [0], [0], [1]))])


def _top_k(builder: relax.BlockBuilder, call: relax.Call) -> relax.Expr | None:
    (data,), attrs = call.args, call.attrs
    sizes, dtype, k = sizes_of(data), str(data.ty.dtype), int(attrs.k)
    if not sizes or dtype not in _RANKED_TYPES or not 0 < k <= _MOST_OF_THE_BEST:
        return None
    axis = int(attrs.axis) % len(sizes)
    if (str(attrs.ret_type), str(attrs.dtype)) != ("both", "int64"):
        return None
    if (static_size(sizes[axis]) or k) < k:
        return None
    outer, length, inner = around_axis(sizes, axis)
    rows = builder.emit(relax.op.reshape(data, [outer, length, inner]))
    text = _TOP_K.format(dtype=dtype, k=k, beats=">" if attrs.largest else "<")
    types = [relax.TensorType((outer, k, inner), each) for each in (dtype, "int64")]
    shape = [*sizes[:axis], k, *sizes[axis + 1 :]]
    results = call_script(builder, "top_k", text, [rows], types)
    return relax.Tuple([builder.emit(relax.op.reshape(each, shape)) for each in results])
