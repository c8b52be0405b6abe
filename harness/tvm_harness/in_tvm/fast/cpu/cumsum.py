"""Makes a CumSum along an outer axis add up whole rows. TVM finishes one column at a time."""

from tvm import IRModule, relax
from tvm.target import Target

from tvm_harness.in_tvm.fast.calls import rewrite_calls, sizes_of, static_size
from tvm_harness.in_tvm.fast.cpu.scripts import around_axis, call_script

_SUMMED_TYPES = ("float32", "float64", "int32", "int64")
_CUMSUM = """
@T.prim_func(private=True, s_tir=True)
def cumsum(x: T.handle, y: T.handle):
    outer, n, inner = T.int64(), T.int64(), T.int64()
    data = T.match_buffer(x, (outer, n, inner), "{dtype}")
    sums = T.match_buffer(y, (outer, n, inner), "{dtype}")
    with T.sblock("root"):
        for row in T.parallel(outer):
            for i in range(n):
                if i == 0:
                    for j in range(inner):
                        sums[row, i, j] = {first}
                else:
                    for j in range(inner):
                        sums[row, i, j] = sums[row, i - 1, j] + data[row, i - {lag}, j]
"""


def lower_cumsum(module: IRModule, _target: Target) -> IRModule:
    return rewrite_calls(module, {"relax.cumsum": _cumsum})


def _cumsum(builder: relax.BlockBuilder, call: relax.Call) -> relax.Expr | None:
    (data,), attrs = call.args, call.attrs
    sizes, dtype = sizes_of(data), str(data.ty.dtype)
    if not sizes or attrs.axis is None or dtype not in _SUMMED_TYPES or call.ty.dtype != dtype:
        return None
    shape = around_axis(sizes, int(attrs.axis) % len(sizes))
    if static_size(shape[-1]) == 1:
        return None
    first = f"T.{dtype}(0)" if attrs.exclusive else "data[row, i, j]"
    text = _CUMSUM.format(dtype=dtype, first=first, lag=int(bool(attrs.exclusive)))
    rows = builder.emit(relax.op.reshape(data, shape))
    (sums,) = call_script(builder, "cumsum", text, [rows], [relax.TensorType(shape, dtype)])
    return relax.op.reshape(sums, sizes)
