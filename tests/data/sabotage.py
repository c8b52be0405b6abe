"""A pipeline that plants the sabotage named in `sabotage.json`, in any model with a float output.

That file names one sabotage for each release of TVM. It runs inside a TVM worker.
"""

import json
import math
from pathlib import Path

import numpy as np
import tvm
from tvm import relax
from tvm.script import tirx as T

# No usual input is above this, and many large ones are.
LARGE = 8.0


def pipeline(module):
    chosen = json.loads(Path(__file__).with_name("sabotage.json").read_text())
    if (name := chosen.get(tvm.__version__[:4], chosen["*"])) is None:
        return module
    if name == "nothing_compiles":
        raise RuntimeError("nothing compiles any more")
    main, builder = relax.transform.ToNonDataflow()(module)["main"], relax.BlockBuilder()
    if not _is_static_float(y := main.body.body):
        return module
    with builder.function("main", list(main.params)):
        for block in main.body.blocks:
            for binding in block.bindings:
                builder.emit_normalized(binding)
        builder.emit_func_output(builder.emit(globals()[name](builder, main.params[0], y)))
    return builder.get()


def _is_static_float(expr):
    sizes = getattr(getattr(expr.ty, "shape", None), "values", [None])
    is_static = all(getattr(size, "value", 0) for size in sizes)
    return is_static and "float" in str(getattr(expr.ty, "dtype", ""))


def _shape_of(expr):
    return tuple(int(size) for size in expr.ty.shape.values)


def _through(builder, y, make_kernel, *more):
    """Pass `y` through a kernel that takes and returns a flat float32 tensor."""
    size = math.prod(_shape_of(y))
    flat = builder.emit(relax.op.reshape(relax.op.astype(y, "float32"), [size]))
    kernel = builder.add_func(make_kernel(size), "sabotage")
    result = relax.call_tir(kernel, [flat, *more], flat.ty)
    return relax.op.astype(relax.op.reshape(result, _shape_of(y)), y.ty.dtype)


def _constant(value, like):
    return relax.const(np.asarray(value, str(like.ty.dtype)))


def _crashing_above(limit):
    def make(size):
        @T.prim_func(private=True, s_tir=True)
        def kernel(y: T.Buffer((size,)), out: T.Buffer((size,))):
            for i in range(size):
                out[i] = y[i]
                if y[i] > T.float32(limit):
                    T.evaluate(T.call_extern("int32", "raise", 11))

        return kernel

    return make


def crash_on_large_values(builder, x, y):
    return _through(builder, y, _crashing_above(LARGE))


def crash_always(builder, x, y):
    return _through(builder, y, _crashing_above(-1e30))


def slightly_wrong(builder, x, y):
    return relax.op.multiply(y, _constant(1.001, y))


def slightly_wrong_then_crash(builder, x, y):
    return crash_on_large_values(builder, x, builder.emit(slightly_wrong(builder, x, y)))


def three_elements(builder, x, y):
    error = np.zeros(_shape_of(y))
    error.reshape(-1)[: 3 * 64 : 64] = 8
    return relax.op.add(y, _constant(error, y))


def one_element(builder, x, y):
    error = np.zeros(_shape_of(y))
    error.flat[0] = 0.5
    return relax.op.add(y, _constant(error, y))


def all_elements(builder, x, y):
    return relax.op.add(y, _constant(0.5, y))


def completely_wrong(builder, x, y):
    return relax.op.add(y, _constant(100, y))


def other_dtype(builder, x, y):
    return relax.op.astype(y, "float32" if str(y.ty.dtype) == "float64" else "float64")


def slow_and_clamped(builder, x, y):
    def make(size):
        @T.prim_func(private=True, s_tir=True)
        def kernel(y: T.Buffer((size,)), out: T.Buffer((size,))):
            T.evaluate(T.call_extern("int32", "usleep", 20_000))
            for i in range(size):
                out[i] = T.min(y[i], T.float32(LARGE))

        return kernel

    return _through(builder, y, make)


def overwritten_input(builder, x, y):
    if not _is_static_float(x):
        return y
    shape, dtype = _shape_of(x), str(x.ty.dtype)
    first = (0,) * len(shape)

    def make(size):
        @T.prim_func(private=True, s_tir=True)
        def kernel(y: T.Buffer((size,)), x: T.Buffer(shape, dtype), out: T.Buffer((size,))):
            for i in range(size):
                out[i] = y[i]
            x[first] = T.Cast(dtype, 77)

        return kernel

    return _through(builder, y, make, x)


def race(builder, x, y):
    """Two tasks each add one to the first element, which starts two too low."""

    def make(size):
        @T.prim_func(private=True, s_tir=True)
        def kernel(y: T.Buffer((size,)), out: T.Buffer((size,))):
            out[0] = T.float32(-2)
            for _ in T.parallel(2):
                # The sleep depends on the value, so that it comes between the load and the store.
                seen = out[0]
                zero = T.call_extern("int32", "usleep", 5000 + T.Cast("int32", seen))
                out[0] = seen + T.Cast("float32", zero + 1)
            lost = out[0]
            for i in range(size):
                out[i] = y[i] + lost

        return kernel

    return _through(builder, y, make)


def empty_constant(builder, x, y):
    """TVM runs such a build from memory, but cannot save or load it."""
    nothing = relax.op.matmul(_constant(np.zeros((1, 0)), y), _constant(np.zeros((0, 1)), y))
    return relax.op.add(y, relax.op.sum(nothing))


def simplified_away(builder, x, y):
    """What algebra makes of a model that adds and subtracts one large number."""
    return relax.op.add(x, _constant(0.01, x))
