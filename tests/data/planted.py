"""Pipelines that plant a fault. They run inside a TVM worker."""

import ctypes
import json
import os
import subprocess
import time
from pathlib import Path

import numpy as np
import tvm
from tvm import relax


def _with_output(module, change):
    main = module["main"]
    builder = relax.BlockBuilder()
    with builder.function("main", list(main.params)):
        for block in main.body.blocks:
            for binding in block.bindings:
                builder.emit_normalized(binding)
        builder.emit_func_output(builder.emit(change(main.body.body)))
    return builder.get()


def _plain(module):
    return relax.transform.ToNonDataflow()(module)


def wrong_value(module):
    factor = Path(__file__).with_name("factor")
    scale = relax.const(float(factor.read_text()) if factor.exists() else 1.01)
    return _with_output(_plain(module), lambda y: relax.op.multiply(y, scale))


def wrong_shape(module):
    return _with_output(_plain(module), lambda y: relax.op.expand_dims(y, 0))


def wrong_dtype(module):
    return _with_output(_plain(module), lambda y: relax.op.astype(y, "float64"))


def half_weights(module):
    @relax.expr_functor.mutator
    class Round(relax.PyExprMutator):
        def visit_call_(self, call):
            call = self.visit_expr_post_order(call)
            return relax.Call(call.op, [_rounded(argument) for argument in call.args], call.attrs)

    module["main"] = Round().visit_expr(module["main"])
    return relax.transform.DecomposeOpsForInference()(module)


def _rounded(argument):
    if "Const" not in type(argument).__name__:
        return argument
    values = (argument.data if hasattr(argument, "data") else argument.value).numpy()
    return relax.const(values.astype(np.float16).astype(values.dtype))


def _pass(name, effect):
    def transform(module, _context):
        effect()
        return module

    return tvm.transform.module_pass(transform, opt_level=0, name=name)


def segfault():
    return _pass("Doomed", lambda: (print("last words"), ctypes.string_at(0)))


def sleeping_pass():
    return _pass("Endless", lambda: time.sleep(1000))


def hang():
    def wait():
        helper = subprocess.Popen(["sleep", "1000"])
        Path(__file__).with_name("hanging").write_text(f"{os.getpid()} {helper.pid}")
        time.sleep(1000)

    return _pass("Endless", wait)


def hog():
    def eat():
        held = []
        for _ in range(60):
            held.append(np.ones(50_000_000, np.uint8))
            time.sleep(0.02)

    return _pass("Greedy", eat)


def fusing(module, target):
    assert target.kind.name == "llvm"
    return relax.get_pipeline("zero")(module)


def wrong_unless_watched(module):
    """Like a fault in fusion, it disappears when inner tensors become outputs."""
    return module if isinstance(module["main"].ret_ty, relax.TupleType) else wrong_value(module)


def empty_tensor(module):
    def pad_with_nothing(y):
        return relax.op.concat([y, relax.op.strided_slice(y, [0], [0], [0])])

    return _with_output(_plain(module), pad_with_nothing)


def ill_formed(module):
    main = module["main"]
    stranger = relax.Var("stranger", main.params[0].ty)
    module["main"] = relax.Function([stranger], main.body, main.ret_ty, attrs=main.attrs)
    return tvm.IRModule({"main": module["main"]})


def _calling(module, name, *numbers):
    """The model first calls a function of the C library, wherever it runs."""
    source = relax.BlockBuilder()
    main = _plain(module)["main"]

    def kernel(y):
        def body(inputs, outputs):
            return tvm.tirx.Evaluate(tvm.tirx.call_extern("int32", name, *numbers))

        return tvm.te.extern([1], [y], body, dtype="float32", name="planted")

    with source.function("main", list(main.params)):
        for block in main.body.blocks:
            for binding in block.bindings:
                source.emit_normalized(binding)
        zero = relax.op.zeros_like(source.emit_te(kernel, main.body.body))
        source.emit_func_output(source.emit(relax.op.add(main.body.body, zero)))
    return source.get()


def crashing_kernel(module):
    return _calling(module, "raise", 11)


def sleeping_kernel(module):
    return _calling(module, "sleep", 4)


def slow_kernel(module):
    return _calling(module, "usleep", 300_000)


def padded_matmul(module):
    """Each product sums as many terms as the file `terms` says. The extra ones are zero."""
    terms = int(Path(__file__).with_name("terms").read_text())

    def matmul(a, b):
        k, size = tvm.te.reduce_axis((0, terms)), a.shape[1]

        def element(i, j):
            return tvm.te.sum(a[i, k % size] * b[k % size, j] * (k < size).astype(a.dtype), axis=k)

        return tvm.te.compute((a.shape[0], b.shape[1]), element, name="matmul")

    # A file `kernel-name` changes the library's bytes, and not its speed.
    name = Path(__file__).with_name("kernel-name")
    hint = {"primfunc_name_hint": name.read_text()} if name.exists() else {}
    rules = {"relax.matmul": lambda builder, call: builder.call_te(matmul, *call.args, **hint)}
    return relax.transform.LegalizeOps(rules)(module)


def _with_indices(module, indices):
    def change(y):
        return relax.Tuple([relax.TupleGetItem(y, 0), relax.const(indices, "int64")])

    return _with_output(_plain(module), change)


def other_ties(module):
    return _with_indices(module, [[2, 3], [5, 4]])


def no_tie(module):
    return _with_indices(module, [[2, 5], [5, 4]])


def illegal_instruction(module):
    return _calling(module, "raise", 4)


def zeroed_beside_a_mask(module):
    kept = relax.const(np.float32([0, 0, 0, 1]))
    return _with_output(_plain(module), lambda y: relax.op.multiply(y, kept))


def wrong_at_level_three():
    """A Sequential runs a pass only in a context of at least that pass's opt_level."""
    spoil = tvm.transform.module_pass(lambda module, _: wrong_value(module), 3, "Picky")
    return tvm.transform.Sequential([spoil])


def by_expression(module):
    """`faults.json` maps the name of the model's first input to an expression of its result."""
    first = module["main"].params[0]
    faults = json.loads(Path(__file__).with_name("faults.json").read_text())
    text = faults[getattr(first, "name_hint", None) or first.name]
    names = {"R": relax.op, "relax": relax, "np": np, "c": lambda v: relax.const(np.float32(v))}
    return _with_output(_plain(module), lambda y: eval(text, names | {"x": first, "y": y}))


def _then_kernel(module, kernel, second):
    """The result passes through a kernel that also takes `second(main)`, and may write to it."""
    main, builder = _plain(module)["main"], relax.BlockBuilder()
    with builder.function("main", list(main.params)):
        for block in main.body.blocks:
            for binding in block.bindings:
                builder.emit_normalized(binding)
        y, function = main.body.body, builder.add_func(kernel, "planted")
        builder.emit_func_output(builder.emit(relax.call_tir(function, [y, second(main)], y.ty)))
    return builder.get()


def keeps_state(module):
    """For a result of four floats. Each run adds one more than the last."""
    from tvm.script import tirx as T

    @T.prim_func(private=True, s_tir=True)
    def kernel(y: T.Buffer((4,)), state: T.Buffer((4,)), out: T.Buffer((4,))):
        for i in range(4):
            out[i] = y[i] + state[i]
            state[i] = state[i] + T.float32(1)

    return _then_kernel(module, kernel, lambda _: relax.const(np.zeros(4, "float32")))


def overwrites_input(module):
    """For a result and an input of four floats."""
    from tvm.script import tirx as T

    @T.prim_func(private=True, s_tir=True)
    def kernel(y: T.Buffer((4,)), x: T.Buffer((4,)), out: T.Buffer((4,))):
        for i in range(4):
            out[i] = y[i]
            x[i] = T.float32(777)

    return _then_kernel(module, kernel, lambda main: main.params[0])


def nearest_resize(module):
    @relax.expr_functor.mutator
    class Coarsen(relax.PyExprMutator):
        def visit_call_(self, call):
            call = self.visit_expr_post_order(call)
            if getattr(call.op, "name", "") != "relax.image.resize2d":
                return call
            return relax.op.image.resize2d(*call.args, method="nearest_neighbor")

    module["main"] = Coarsen().visit_expr(module["main"])
    return relax.transform.DecomposeOpsForInference()(module)


def in_half(module):
    return relax.transform.ToMixedPrecision("float16")(module)


def refusing_an_if(module):
    if " if " in module.script():
        raise tvm.error.InternalError("this pipeline takes no branch")
    return _plain(module)


def refusing_products():
    """It fails until the file `mended` exists."""

    def transform(module, _context):
        if "R.matmul(" in module.script() and not Path(__file__).with_name("mended").exists():
            raise ValueError("this pass takes no <b>product</b>")
        return module

    return tvm.transform.module_pass(transform, opt_level=0, name="NoProducts")
