"""Lowers Unique to a kernel that groups equal slices in a hash table, and sorts only the groups.

TVM calls numpy, which sorts all the data up to five times, and needs Python at run time.
"""

import math

from tvm import IRModule, relax, te, tirx
from tvm.target import Target

from tvm_harness.in_tvm.fast.calls import rewrite_calls, sizes_of
from tvm_harness.in_tvm.fast.cpu.barriers import BITS_OF_FLOATS
from tvm_harness.in_tvm.fast.cpu.scripts import call_script
from tvm_harness.in_tvm.fast.patterns import NEVER_FUSED, PATTERN
from tvm_harness.in_tvm.tvm_types import PrimExpr

_LARGEST_KEY = 2**63 - 1
# It is derived from the golden ratio, so its multiples spread evenly over a hash table.
_ODD = "T.uint64(0x61C8864680B583EB)"

# Groups are numbered as they appear. A merge sort then moves their numbers between `order` and
# `places`, and `places` ends up as the inverse of `order`. A row with a lone key equals no other.
_GROUPING = """
@T.prim_func(private=True, s_tir=True)
def group_rows(
    k: T.handle, f: T.handle, g: T.handle, c: T.handle, o: T.handle, p: T.handle,
    end: T.Buffer((1,), "int64"), t: T.handle,
):
    n, width, slots = T.int64(), T.int64(), T.int64()
    keys = T.match_buffer(k, (n, width), "int64")
    firsts = T.match_buffer(f, (n,), "int64")
    groups = T.match_buffer(g, (n,), "int64")
    counts = T.match_buffer(c, (n,), "int64")
    order = T.match_buffer(o, (n,), "int64")
    places = T.match_buffer(p, (n,), "int64")
    table = T.match_buffer(t, (slots,), "int64")
    with T.sblock("root"):
        for i in range(slots):
            table[i] = T.int64(-1)
        total = T.int64(0)
        for i in range(n):
            mixed = T.uint64(0)
            is_lone = T.bool(False)
            for j in range(width):
                is_lone = is_lone or ({has_lone_keys} and keys[i, j] == T.int64({largest}))
                term = (T.Cast("uint64", keys[i, j]) ^ T.Cast("uint64", j) * {odd}) * {odd}
                mixed = mixed + (term ^ (term >> T.uint64(32)))
            mixed = (mixed * {odd}) >> T.uint64(32)
            slot = T.Cast("int64", (mixed * T.Cast("uint64", slots)) >> T.uint64(32))
            group = T.Select(is_lone, total, T.int64(-1))
            while group < 0:
                if table[slot] < 0:
                    table[slot] = total
                    group = total
                else:
                    at = T.int64(0)
                    other = firsts[table[slot]]
                    while at < width - 1 and keys[i, at] == keys[other, at]:
                        at = at + 1
                    if T.if_then_else(width > 0, keys[i, at] == keys[other, at], True):
                        group = table[slot]
                    slot = T.Select(slot + 1 < slots, slot + 1, T.int64(0))
            if group == total:
                firsts[group] = i
                counts[group] = T.int64(0)
                order[group] = group
                total = total + 1
            groups[i] = group
            counts[group] = counts[group] + 1

        run = T.Select({is_sorted} and width > 0, T.int64(1), total)
        while run < total:
            for pair in range((total + 2 * run - 1) // (2 * run)):
                left = pair * 2 * run
                middle = T.min(left + run, total)
                right = middle
                stop = T.min(middle + run, total)
                for i in range(pair * 2 * run, stop):
                    takes_right = left == middle
                    if left < middle and right < stop:
                        column = T.int64(0)
                        a = firsts[order[left]]
                        b = firsts[order[right]]
                        while column < width - 1 and keys[a, column] == keys[b, column]:
                            column = column + 1
                        takes_right = keys[b, column] < keys[a, column]
                    places[i] = order[T.Select(takes_right, right, left)]
                    right = right + T.Cast("int64", takes_right)
                    left = left + 1 - T.Cast("int64", takes_right)
            for i in range(total):
                order[i] = places[i]
            run = 2 * run
        for i in range(total):
            places[order[i]] = i
        end[0] = total
"""


def lower_unique(module: IRModule, _target: Target) -> IRModule:
    return rewrite_calls(module, {"relax.unique": _unique})


def _unique(builder: relax.BlockBuilder, call: relax.Call) -> relax.Expr | None:
    data, *settings = call.args
    is_sorted, *is_wanted, axis = [int(getattr(x, "value", x)) for x in (*settings, 0)][:5]
    sizes, dtype = sizes_of(data), str(data.ty.dtype)
    if sizes is None or not (dtype in BITS_OF_FLOATS or dtype.startswith(("int", "uint", "bool"))):
        return None
    if len(settings) < 5:
        sizes = [math.prod(sizes)]
        data = builder.emit(relax.op.reshape(data, sizes))
    axis %= len(sizes)
    others = [each for each in range(len(sizes)) if each != axis]
    count, width = sizes[axis], math.prod(sizes[each] for each in others)
    keys = builder.emit_te(_keys, builder.emit(relax.op.permute_dims(data, [axis, *others])))
    rows = builder.emit(relax.op.reshape(keys, [count, width]))

    # As in numpy, all NaNs are one value, but a slice with a NaN differs from all others.
    has_lone_keys = dtype in BITS_OF_FLOATS and bool(others)
    text = _GROUPING.format(
        is_sorted=bool(is_sorted), has_lone_keys=has_lone_keys, largest=_LARGEST_KEY, odd=_ODD
    )
    types = [relax.TensorType([size], "int64") for size in (*[count] * 5, 1, 2 * count)]
    firsts, groups, counts, order, places, end, _ = call_script(
        builder, "group_rows", text, [rows], types
    )
    order = _trimmed(builder, order, end)

    def take(source: relax.Expr, indices: relax.Expr, axis: int = 0) -> relax.Expr:
        return builder.emit(relax.op.take(source, indices, axis, mode="clip"))

    indices = take(firsts, order)
    values = take(data, indices, axis)
    optional = (indices, take(places, groups), take(counts, order))
    wanted = [result for result, flag in zip(optional, is_wanted, strict=True) if flag]
    return relax.Tuple([values, *wanted]) if wanted else values


def _trimmed(builder: relax.BlockBuilder, vector: relax.Expr, end: relax.Expr) -> relax.Expr:
    """FuseOps can move a dynamic slice above the binding that defines its size, but not a view.

    The view only gives the size, since TVM may reuse the memory behind one after a `match_cast`.
    """
    view = builder.emit(relax.op.memory.view(vector, builder.emit(relax.op.tensor_to_shape(end))))
    sized = builder.match_cast(view, relax.TensorType([tirx.Var("distinct", "int64")], "int64"))

    def trim(whole: te.Tensor, part: te.Tensor) -> te.Tensor:
        return te.compute(part.shape, lambda i: whole(i), name="trimmed")

    return builder.emit_te(trim, vector, sized, primfunc_attrs={PATTERN: NEVER_FUSED})


def _keys(data: te.Tensor) -> te.Tensor:
    """Integers in the order of the values. Both zeros have one key, and NaN has the largest."""
    dtype, largest = str(data.dtype), tirx.const(_LARGEST_KEY, "int64")

    def key(*at: PrimExpr) -> PrimExpr:
        if dtype not in BITS_OF_FLOATS:
            value = data(*at).astype("int64")
            return value ^ ~largest if dtype == "uint64" else value
        number = data(*at).astype("float64")
        bits = tirx.reinterpret("int64", number)
        ordered = tirx.Select(bits < 0, -(bits & largest), bits)
        return tirx.Select(tirx.isnan(number), largest, ordered)

    return te.compute(data.shape, key, name="keys")
