"""Gives a size such as `(n - 3) // 2 + 1` a variable of its own, before calls are lowered.

TVM cannot bound a tile of such a size, or follow loops that are fused over it. It also refuses
to fuse two kernels that spell it differently.
"""

from collections.abc import Collection, Mapping
from itertools import count

import tvm
from tvm import IRModule, relax, tirx

from tvm_harness.in_tvm.fast.blocks import SYMBOLIC, are_same_sizes, nodes_in
from tvm_harness.in_tvm.fast.calls import (
    CallRewriter,
    map_calls,
    operator_of,
    rewrite_calls,
    sizes_of,
    static_size,
)
from tvm_harness.in_tvm.fast.products import MATMUL
from tvm_harness.in_tvm.tvm_types import Size

# It returns its argument, and copies no data.
_PASS_ON = "vm.builtin.copy"


def is_plain_size(size: Size) -> bool:
    """Whether it is a number, a variable, or a product of those."""
    if isinstance(size, tirx.Mul):
        return is_plain_size(size.a) and is_plain_size(size.b)
    return static_size(size) is not None or isinstance(size, tvm.ir.Var)


class _SizeNames:
    """The plain forms of a function's sizes. Equal sizes have the same form."""

    def __init__(self, function: relax.Function, tiled_operators: Collection[str]) -> None:
        self._multiples = _multiples_in(function, tiled_operators)
        self._analyzer = SYMBOLIC.Analyzer()
        types = relax.TupleType([parameter.ty for parameter in function.params])
        self._given = set(relax.analysis.definable_tir_vars_in_type(types))
        taken = {str(variable.name) for variable in self._given}
        self._free_names = (name for n in count() if (name := f"size{n}") not in taken)
        self._forms: list[tuple[Size, Size]] = []
        self.values: dict[tvm.ir.Var, Size] = {}
        for variable in relax.analysis.bound_vars(function):
            for size in sizes_of(variable) or ():
                self._add(size)

    def of(self, size: Size) -> Size:
        if self._is_plain(size):
            return size
        equal = (form for known, form in self._forms if self._analyzer.can_prove_equal(known, size))
        return next(equal, size)

    def _add(self, size: Size) -> Size:
        """A size that depends on the data stays as it is."""
        form = self.of(size)
        if self._is_plain(form) or not self._given.issuperset(nodes_in(size, tvm.ir.Var)):
            return form
        if isinstance(size, tirx.Mul) and not self._is_a_multiple(size):
            # A reshape becomes a view only if TVM still sees the factors.
            form = self._add(size.a) * self._add(size.b)
        elif not self._is_plain(form := self._analyzer.simplify(size)):
            form = tirx.Var(next(self._free_names), "int64")
            self.values[form] = size
        self._forms.append((size, form))
        return form

    def _is_plain(self, size: Size) -> bool:
        return is_plain_size(size) and not self._is_a_multiple(size)

    def _is_a_multiple(self, size: Size) -> bool:
        return isinstance(size, tirx.Mul) and any(
            self._analyzer.can_prove_equal(size, each) for each in self._multiples
        )


def _multiples_in(function: relax.Function, operators: Collection[str]) -> list[Size]:
    """The sizes such as `2 * n` along which these operators are tiled."""
    calls = [x for x in nodes_in(function.body, relax.Call) if operator_of(x) in operators]
    sizes = []
    for call in calls:
        first = -2 if operator_of(call) == MATMUL else 1
        sizes += [size for each in (call, *call.args) for size in (sizes_of(each) or [])[first:]]
    return [size for size in sizes if isinstance(size, tirx.Mul) and nodes_in(size, tirx.IntImm)]


def rewrite_with_plain_sizes(module: IRModule, rewriters: Mapping[str, CallRewriter]) -> IRModule:
    """As `rewrite_calls`. Every operator gets plain operands, and a rewriter a plain result."""
    main = module["main"]
    names = _SizeNames(main, rewriters.keys())
    if not names.values:
        return rewrite_calls(module, rewriters)

    def replace(mutator: relax.PyExprMutator, call: relax.Call) -> relax.Expr:
        # The importer's own kernels have the original sizes in their signatures.
        keeps_sizes = operator_of(call).startswith("relax.call_")
        operands = [_operand(mutator, each, None if keeps_sizes else names) for each in call.args]
        parts = (call.op, operands, call.attrs, call.ty_args)
        if (rewrite := rewriters.get(operator_of(call))) and (sizes := sizes_of(call)):
            result = relax.TensorType([names.of(size) for size in sizes], call.ty.dtype)
            if (done := rewrite(mutator.builder_, relax.Call(*parts, ret_ty=result))) is not None:
                return done
        return relax.Call(*parts)

    module = module.clone()
    module["main"] = _defining(main, names.values)
    return map_calls(module, replace)


def _defining(main: relax.Function, values: Mapping[tvm.ir.Var, Size]) -> relax.Function:
    """They come first, because FuseOps may reorder the bindings of a dataflow block."""
    unknown = relax.ShapeType(ndim=len(values))
    named = relax.ShapeType(list(values))
    computed = relax.Var("sizes", unknown)
    shape = relax.ShapeExpr(list(values.values()))
    # Without this call, FuseTIR would put the expressions back in place of the variables.
    copy = relax.call_pure_packed(_PASS_ON, shape, ty_args=unknown)
    bindings = [
        relax.VarBinding(computed, copy),
        relax.MatchCast(relax.Var("named_sizes", named), computed, named),
    ]
    body = relax.SeqExpr([relax.BindingBlock(bindings), *main.body.blocks], main.body.body)
    return relax.Function(main.params, body, main.ret_ty, main.is_pure, main.attrs)


def named_sizes_of(main: relax.Function) -> dict[str, Size]:
    """The expression that each name stands for, read from the bindings that `_defining` adds."""
    bindings = [each for block in getattr(main.body, "blocks", ()) for each in block.bindings]
    copied = {
        binding.var: binding.value.args[1].values
        for binding in bindings
        if _is_copy_of_shape(binding.value)
    }
    return {
        str(variable.name): size
        for binding in bindings
        if isinstance(binding, relax.MatchCast) and binding.value in copied
        for variable, size in zip(binding.ty.values, copied[binding.value], strict=True)
    }


def _is_copy_of_shape(value: relax.Expr) -> bool:
    if not isinstance(value, relax.Call) or len(value.args) != 2:
        return False
    callee, operand = value.args
    is_copy = getattr(callee, "global_symbol", "") == _PASS_ON
    return is_copy and isinstance(operand, relax.ShapeExpr)


def _operand(
    mutator: relax.PyExprMutator, original: relax.Expr, names: _SizeNames | None
) -> relax.Expr:
    """What an operand has become, with its plain sizes, or without `names` its original ones."""
    if isinstance(original, relax.Tuple):
        return relax.Tuple([_operand(mutator, field, names) for field in original.fields])
    if isinstance(original, relax.ShapeExpr) and names:
        return relax.ShapeExpr([names.of(size) for size in original.values])
    operand = mutator.visit_expr(original)
    if not isinstance(original, relax.Var) or not (sizes := sizes_of(original)):
        return operand
    wanted = [names.of(size) for size in sizes] if names else sizes
    if are_same_sizes(sizes_of(operand) or [], wanted):
        return operand
    # FuseTIR would remove a cast, and then fuse kernels that spell the size differently.
    respelled = relax.TensorType(wanted, original.ty.dtype)
    return mutator.builder_.emit(relax.call_pure_packed(_PASS_ON, operand, ty_args=respelled))
