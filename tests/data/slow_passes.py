"""Passes that keep a model right, and make it slow or costly. They run inside a TVM worker."""

import time
from pathlib import Path

import numpy as np
import tvm
from tvm import relax, te, tirx


def _pass(name, change):
    """A file `fixed` beside this one turns the pass off, as a fix in TVM would."""
    is_fixed = Path(__file__).with_name("fixed").exists()
    return tvm.transform.module_pass(lambda m, _: m if is_fixed else change(m), 0, name)


def _rewriting(name, operator, rewrite):
    """`rewrite` takes a block builder and a call, and returns a replacement or None."""

    @relax.expr_functor.mutator
    class Rewriter(relax.PyExprMutator):
        def visit_call_(self, call):
            call = self.visit_expr_post_order(call)
            is_wanted = call.op.same_as(tvm.ir.Op.get(operator))
            replacement = rewrite(self.builder_, call) if is_wanted else None
            return call if replacement is None else replacement

    def change(module):
        rewriter = Rewriter(module)
        main = rewriter.visit_expr(module["main"])
        rewriter.builder_.update_func(module.get_global_var("main"), main)
        return rewriter.builder_.get()

    return _pass(name, change)


def pad_product():
    """A legalisation: the product with 24 columns sums thousands of zeros."""

    def matmul(a, b):
        k, size = te.reduce_axis((0, 2048)), a.shape[1]

        def element(i, j):
            return te.sum(a[i, k % size] * b[k % size, j] * (k < size).astype(a.dtype), axis=k)

        return te.compute((a.shape[0], b.shape[1]), element, name="matmul")

    def rewrite(builder, call):
        is_needle = int(call.args[1].ty.shape[1]) == 24
        return builder.call_te(matmul, *call.args) if is_needle else None

    return _rewriting("PadProduct", "relax.matmul", rewrite)


def _on_copies(name, operator, copies):
    def rewrite(builder, call):
        shape = [copies, *call.args[0].ty.shape]
        many = builder.emit(relax.op.broadcast_to(call.args[0], shape))
        return relax.op.max(builder.emit(relax.Call(call.op, [many])), axis=0)

    return _rewriting(name, operator, rewrite)


def repeat_erf():
    """A rewrite of the graph: Erf is computed on many copies of its input."""
    return _on_copies("RepeatErf", "relax.erf", 1024)


def copy_relu():
    """For a level without fusion, in which the copies take memory."""
    return _on_copies("CopyRelu", "relax.nn.relu", 8192)


def repeat_kernel():
    """A transformation of kernels: the one with the Softmax runs many times."""

    def change(module):
        for name, function in list(module.functions.items()):
            if isinstance(function, tirx.PrimFunc) and "softmax" in name.name_hint:
                loop = tirx.Var("again", "int32")
                root = function.body.block
                body = tirx.For(loop, 0, 1000, tirx.ForKind.SERIAL, root.body)
                block = type(root)([], [], [], "root", body, alloc_buffers=root.alloc_buffers)
                module[name] = function.with_body(type(function.body)([], True, block))
        return module

    return _pass("RepeatKernel", lambda module: change(module.clone()))


def costly_compile():
    def change(module):
        held = np.ones(400 * 2**20, np.uint8)
        time.sleep(3)
        del held
        return module

    return _pass("CostlyCompile", change)


def __getattr__(name):
    """`new_NAME` is the pass `NAME`, except under TVM 0.26."""
    if not name.startswith("new_"):
        raise AttributeError(name)
    return list_nothing if tvm.__version__.startswith("0.26") else globals()[name[4:]]


def list_nothing():
    return []
