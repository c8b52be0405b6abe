"""Combines the products that share an input, so that one launch computes them all.

The elementwise operators after them are combined too, since they could no longer be fused.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from itertools import accumulate

import tvm_ffi
from tvm import IRModule, relax
from tvm.target import Target

from tvm_harness.in_tvm.fast.calls import (
    dataflow_blocks,
    map_calls,
    operator_of,
    sizes_of,
    static_sizes,
)
from tvm_harness.in_tvm.fast.products import CONVOLUTIONS, MATMUL, convolution_of

_ARITHMETIC = ("add", "subtract", "multiply", "divide", "maximum", "minimum")
_ACTIVATIONS = ("sigmoid", "tanh", "erf", "nn.relu", "nn.silu", "nn.gelu")
_EPILOGUE_OPERATORS = tuple(f"relax.{name}" for name in (*_ARITHMETIC, *_ACTIVATIONS))
# Each result must start at a multiple of the widest load.
_ALIGNED_COLUMNS = 8


@dataclass(frozen=True)
class _Chain:
    """A product with constant weights, and the operators that depend on nothing else."""

    steps: list[relax.VarBinding]
    columns: int

    def place_of(self, operand: relax.Expr) -> int | None:
        """The step that computes it. None stands for a constant."""
        return next((n for n, step in enumerate(self.steps) if step.var.same_as(operand)), None)

    @property
    def form(self) -> Hashable:
        """What must be equal for two chains to be combined."""
        product, *epilogue = (step.value for step in self.steps)
        data, weights = product.args
        window = tuple((static_sizes(sizes_of(weights)) or [])[2:])
        operators = tuple((operator_of(x), *map(self.place_of, x.args)) for x in epilogue)
        return data, operator_of(product), tvm_ffi.structural_hash(product.attrs), window, operators


def combine_products(module: IRModule, _target: Target) -> IRModule:
    constants: dict[relax.Var, relax.Expr] = {}
    families = defaultdict[Hashable, list[_Chain]](list)
    for block in dataflow_blocks(module):
        constants |= _constants_of(block)
        users = relax.analysis.udchain(block)
        for place in range(len(block.bindings)):
            if chain := _chain_at(block, place, users, constants):
                families[block, chain.form].append(chain)
    places = {
        chain.steps[-1].value: (form, number)
        for form, family in families.items()
        for number, chain in enumerate(family)
        if len(family) > 1
    }
    combined: dict[Hashable, relax.Var] = {}

    def replace(mutator: relax.PyExprMutator, call: relax.Call) -> relax.Expr:
        if call not in places:
            return mutator.visit_expr_post_order(call)
        form, number = places[call]
        if form not in combined:
            combined[form] = _emit_combined(mutator, families[form], constants)
        return relax.TupleGetItem(combined[form], number)

    return relax.transform.DeadCodeElimination()(map_calls(module, replace)) if places else module


def _constants_of(block: relax.DataflowBlock) -> dict[relax.Var, relax.Expr]:
    """The variables that depend on no input, each as an expression with no variable in it."""
    constants: dict[relax.Var, relax.Expr] = {}
    for binding in block.bindings:
        value = binding.value
        if not operator_of(value) or static_sizes(sizes_of(binding.var)) is None:
            continue
        if all(each in constants for each in relax.analysis.free_vars(value)):
            operands = [constants.get(each, each) for each in value.args]
            nested = relax.Call(value.op, operands, value.attrs, value.ty_args)
            if not relax.analysis.free_vars(nested):
                constants[binding.var] = nested
    return constants


def _chain_at(
    block: relax.DataflowBlock,
    place: int,
    users: Mapping[relax.Var, list[relax.Var]],
    constants: Mapping[relax.Var, relax.Expr],
) -> _Chain | None:
    first = block.bindings[place]
    columns = _columns_of(first.value)
    if not columns or columns % _ALIGNED_COLUMNS:
        return None

    def is_constant(operand: relax.Expr) -> bool:
        return operand in constants or not isinstance(operand, relax.Var)

    def is_by_column(operand: relax.Expr) -> bool:
        sizes = static_sizes(sizes_of(operand))
        if sizes is None or len(sizes) > first.var.ty.ndim or not is_constant(operand):
            return False
        return set(sizes[:-1]) <= {1} and sizes[-1:] in ([], [1], [columns])

    if not is_constant(first.value.args[1]) or is_constant(first.value.args[0]):
        return None
    steps = {first.var: first}
    length = 1
    for binding in list(block.bindings)[place + 1 :]:
        if operator_of(binding.value) not in _EPILOGUE_OPERATORS:
            continue
        operands = [each for each in binding.value.args if not is_by_column(each)]
        if operands and all(each in steps for each in operands):
            # Only the last step's result can be used elsewhere.
            is_closed = all(
                user in steps or user.same_as(binding.var) for x in steps for user in users[x]
            )
            steps[binding.var] = binding
            length = len(steps) if is_closed else length
    chain = _Chain(list(steps.values())[:length], columns)
    readers = set(users[chain.steps[-1].var])
    following = [binding.value for binding in block.bindings if binding.var in readers]
    # An operator that would have been fused with the product would become a kernel of its own.
    if len(following) == 1 and operator_of(following[0]) in _EPILOGUE_OPERATORS:
        return None
    return chain


def _columns_of(value: relax.Expr) -> int | None:
    """None unless it is a product with one group, whose last axis holds its columns."""
    if operator_of(value) == MATMUL and sizes_of(value):
        sizes = static_sizes(sizes_of(value.args[1])) or []
        return sizes[1] if len(sizes) == 2 else None
    if operator_of(value) in CONVOLUTIONS and (form := convolution_of(value)):
        return form.outputs if form.groups == 1 and form.order == sorted(form.order) else None
    return None


def _emit_combined(
    mutator: relax.PyExprMutator, family: list[_Chain], constants: Mapping[relax.Var, relax.Expr]
) -> relax.Var:
    """It returns a tuple with the result of each chain."""
    first = family[0]

    def joined(step: int, place: int) -> relax.Expr:
        given = [chain.steps[step].value.args[place] for chain in family]
        parts = [mutator.builder_.normalize(constants.get(each, each)) for each in given]
        if step == 0:
            return relax.op.concat(parts, int(operator_of(first.steps[0].value) == MATMUL))
        rows = [
            relax.op.broadcast_to(relax.op.flatten(part), [chain.columns])
            for part, chain in zip(parts, family, strict=True)
        ]
        return relax.op.concat(rows)

    results: list[relax.Var] = []
    for step, binding in enumerate(first.steps):
        call = binding.value
        operands = []
        for place, operand in enumerate(call.args):
            if (step, place) == (0, 0):
                operands.append(mutator.visit_expr(operand))
            elif (source := first.place_of(operand)) is not None:
                operands.append(results[source])
            else:
                operands.append(joined(step, place))
        results.append(mutator.builder_.emit(relax.Call(call.op, operands, call.attrs)))
    starts = list(accumulate(chain.columns for chain in family[:-1]))
    return mutator.builder_.emit(relax.op.split(results[-1], starts, axis=-1))
