"""A dozen passes, each wrong on one rare form of one operator. They run inside a TVM worker."""

from collections.abc import Callable
from typing import Any

import tvm
from tvm import relax
from tvm.relax import op

# Takes a call, and a function that finds a variable's definition. None keeps the call unchanged.
Rewrite = Callable[[Any, Callable[[Any], Any]], Any]
_FAULTS: dict[str, tuple[str, Rewrite]] = {}


def passes() -> list[Any]:
    return [as_pass(name, *fault) for name, fault in _FAULTS.items()]


def as_pass(name: str, operator: str, rewrite: Rewrite) -> Any:
    def transform(module: Any, _context: Any) -> Any:
        main = module["main"]
        bindings = [b for block in getattr(main.body, "blocks", ()) for b in block.bindings]
        if not any(name_of(binding.value) == operator for binding in bindings):
            return module

        @relax.expr_functor.mutator
        class Rewriter(relax.PyExprMutator):
            def visit_call_(self, call: Any) -> Any:
                call = self.visit_expr_post_order(call)
                changed = rewrite(call, self.maker) if name_of(call) == operator else None
                return call if changed is None else changed

            def maker(self, value: Any) -> Any:
                return self.lookup_binding(value) if isinstance(value, relax.Var) else value

        return tvm.IRModule(
            {**module.functions, module.get_global_var("main"): Rewriter().visit_expr(main)},
            module.attrs,
        )

    return tvm.transform.module_pass(transform, opt_level=0, name=name)


def name_of(value: Any) -> str:
    return getattr(getattr(value, "op", None), "name", "").removeprefix("relax.")


def _fault(name: str, operator: str) -> Callable[[Rewrite], None]:
    return lambda rewrite: _FAULTS.__setitem__(name, (operator, rewrite))


@_fault("SwapUnevenPads", "nn.conv2d")
def _(call: Any, _maker: Any) -> Any:
    a = call.attrs
    top, left, bottom, right = map(int, a.padding)
    pads = (bottom, left, top, right)
    return (
        op.nn.conv2d(*call.args, a.strides, pads, a.dilation, a.groups) if top != bottom else None
    )


@_fault("RefuseGroupedDilation", "nn.conv2d")
def _(call: Any, _maker: Any) -> None:
    if call.attrs.groups > 1 and max(map(int, call.attrs.dilation)) > 1:
        raise ValueError("a grouped convolution cannot be dilated")


@_fault("ForgetCeilMode", "nn.max_pool2d")
def _(call: Any, _maker: Any) -> Any:
    a = call.attrs
    window = (a.pool_size, a.strides, a.padding, a.dilation)
    return op.nn.max_pool2d(*call.args, *window) if a.ceil_mode else None


@_fault("SoftmaxOnTheLastAxis", "nn.softmax")
def _(call: Any, _maker: Any) -> Any:
    rank = call.args[0].ty.ndim
    return op.nn.softmax(*call.args) if rank > 2 and call.attrs.axis % rank == 0 else None


@_fault("CommuteAScalar", "subtract")
def _(call: Any, _maker: Any) -> Any:
    first, second = call.args
    return op.subtract(second, first) if first.ty.ndim == 0 < second.ty.ndim else None


@_fault("SquareByDoubling", "multiply")
def _(call: Any, _maker: Any) -> Any:
    first, second = call.args
    return op.add(first, second) if first.same_as(second) else None


@_fault("FloorIntegerDivision", "divide")
def _(call: Any, _maker: Any) -> Any:
    return op.floor_divide(*call.args) if str(call.args[0].ty.dtype).startswith("int") else None


@_fault("ComposeTransposesBackwards", "permute_dims")
def _(call: Any, maker: Any) -> Any:
    inner = maker(call.args[0])
    if name_of(inner) != "permute_dims" or not (call.attrs.axes and inner.attrs.axes):
        return None
    return op.permute_dims(inner.args[0], [call.attrs.axes[int(a)] for a in inner.attrs.axes])


@_fault("ReorderLongConcat", "concat")
def _(call: Any, maker: Any) -> Any:
    parts = list(getattr(maker(call.args[0]), "fields", ()))
    return op.concat([*parts[:-2], parts[-1], parts[-2]], call.attrs.axis) if parts[2:] else None


@_fault("MeanOverOneAxis", "mean")
def _(call: Any, _maker: Any) -> Any:
    axes = call.attrs.axis or ()
    return op.mean(*call.args, axes[:1], call.attrs.keepdims) if len(axes) > 1 else None


@_fault("RefuseHalfVectorProduct", "matmul")
def _(call: Any, _maker: Any) -> None:
    if any(str(each.ty.dtype) == "float16" and each.ty.ndim == 1 for each in call.args):
        raise ValueError("a product in float16 needs two matrices")


@_fault("RefuseSymbolicBroadcast", "add")
def _(call: Any, _maker: Any) -> None:
    shapes = [getattr(each.ty.shape, "values", ()) for each in call.args]
    is_symbolic = any(not hasattr(size, "value") for shape in shapes for size in shape)
    if is_symbolic and len(shapes[0]) != len(shapes[1]):
        raise ValueError("a symbolic size cannot be broadcast")
