"""Changes what FuseOps fuses: a normalisation becomes one kernel, and a product keeps its shape."""

from collections.abc import Mapping

from tvm import IRModule, relax
from tvm.target import Target
from tvm.tirx import PrimFunc

from tvm_harness.in_tvm.fast.blocks import (
    all_blocks,
    are_same_sizes,
    estimated_product,
    is_reduction,
    reduced_sizes,
    spatial_sizes,
)
from tvm_harness.in_tvm.fast.calls import (
    dataflow_blocks,
    map_calls,
    operator_of,
    sizes_of,
)
from tvm_harness.in_tvm.fast.patterns import (
    BROADCAST,
    ELEMENTWISE,
    MOVING,
    NEVER_FUSED,
    PATTERN,
    TAKES_EPILOGUE,
)
from tvm_harness.wire.build_spec import OWN_FORM


class Dataflow:
    """The kernels that one dataflow block calls, by the variables that hold their results."""

    def __init__(self, module: IRModule, block: relax.DataflowBlock) -> None:
        self._module = module
        self.users = relax.analysis.udchain(block)
        self.calls: dict[relax.Var, relax.Call] = {
            binding.var: binding.value
            for binding in block.bindings
            if operator_of(binding.value) == "relax.call_tir" and sizes_of(binding.var)
        }

    def kernel_of(self, result: relax.Var) -> PrimFunc:
        return self._module[self.calls[result].args[0]]

    def pattern_of(self, result: relax.Var) -> int:
        if result not in self.calls:
            return NEVER_FUSED
        return int(self.kernel_of(result).attrs.get(PATTERN, NEVER_FUSED))


def fuse_rows(module: IRModule, _target: Target) -> IRModule:
    """Fuse reductions along the last axis with the elementwise operators before and after them."""
    while True:
        flows = (Dataflow(module, block) for block in dataflow_blocks(module))
        if not (members := [call for flow in flows for call in _calls_in_rows(flow)]):
            return module
        module = fuse_only(module, members)


def fuse_only(module: IRModule, members: list[relax.Call]) -> IRModule:
    """FuseOps fuses these calls if it takes them all for elementwise, and may fuse nothing else."""
    kernels = {x.name_hint: f for x, f in module.functions_items() if isinstance(f, PrimFunc)}
    module = _with_patterns(module, dict.fromkeys(members, ELEMENTWISE))
    for name, kernel in kernels.items():
        module[name] = kernel.with_attr(PATTERN, NEVER_FUSED)
    module = relax.transform.FuseTIR()(relax.transform.FuseOps()(module))
    for name, function in module.functions_items():
        if name.name_hint in kernels:
            module[name] = kernels[name.name_hint]
        elif isinstance(function, PrimFunc):
            module[name] = function.with_attrs({PATTERN: NEVER_FUSED, OWN_FORM: True})
    return module


def stop_broadcast_fusion(module: IRModule, _target: Target) -> IRModule:
    """A tile of sums cannot be fused with an operator that broadcasts it to a larger shape."""
    patterns = {}
    for block in dataflow_blocks(module):
        flow = Dataflow(module, block)
        is_broadcast: set[relax.Var] = set()
        for result in reversed(flow.calls):
            sizes = sizes_of(result) or []
            users = [x for x in flow.users.get(result, ()) if flow.pattern_of(x) <= BROADCAST]
            if any(
                x in is_broadcast or not are_same_sizes(sizes, sizes_of(x) or []) for x in users
            ):
                is_broadcast.add(result)
                if flow.pattern_of(result) == TAKES_EPILOGUE:
                    patterns[flow.calls[result]] = NEVER_FUSED
    return _with_patterns(module, patterns) if patterns else module


def _calls_in_rows(flow: Dataflow) -> list[relax.Call]:
    """A call joins the group that has all its users. Groups with no reduction are dropped."""
    last_of: dict[relax.Var, relax.Var] = {}
    # The operands of these calls cannot be results of the group's reductions.
    is_moved: set[relax.Var] = set()
    reducing = set()
    for result in reversed(flow.calls):
        users = list(flow.users.get(result, ()))
        groups = {last_of.get(user) for user in users}
        last = groups.pop() if len(groups) == 1 and isinstance(result, relax.DataflowVar) else None
        pattern = flow.pattern_of(result)
        if pattern == MOVING or (last is not None and is_moved.intersection(users)):
            is_moved.add(result)
        if _reduces_rows(flow.kernel_of(result)):
            if last is None:
                last = result
            elif result in is_moved or not _have_same_rows(result, last):
                if last in reducing:
                    continue  # FuseOps would join the two groups, so this one gets the next round
                last = result
            is_moved.discard(result)
            reducing.add(last)
        elif pattern <= BROADCAST:
            last = result if last is None else last
        elif pattern != MOVING:
            continue
        if last is not None:
            last_of[result] = last
    return [flow.calls[result] for result, last in last_of.items() if last in reducing]


def _reduces_rows(kernel: PrimFunc) -> bool:
    """Whether it reduces only the last axis of its first operand, and keeps the other axes."""
    reductions = [block for block in all_blocks(kernel) if is_reduction(block)]
    operand, result = (list(getattr(kernel.params[n], "shape", ())) for n in (0, -1))
    if OWN_FORM in kernel.attrs or not reductions or not operand or len(operand) != len(result):
        return False
    # A matrix product has the same sizes, but a sum for each column too.
    rows = estimated_product(operand[:-1])
    return are_same_sizes(operand[:-1], result[:-1]) and all(
        are_same_sizes(reduced_sizes(block), operand[-1:])
        and estimated_product(spatial_sizes(block)) == rows
        for block in reductions
    )


def _have_same_rows(first: relax.Var, second: relax.Var) -> bool:
    return are_same_sizes((sizes_of(first) or [])[:-1], (sizes_of(second) or [])[:-1])


def _with_patterns(module: IRModule, patterns: Mapping[relax.Call, int]) -> IRModule:
    """Each of these calls gets a copy of its kernel, which other calls may share."""

    def replace(mutator: relax.PyExprMutator, call: relax.Call) -> relax.Expr:
        visited = mutator.visit_expr_post_order(call)
        if call not in patterns:
            return visited
        name, *operands = visited.args
        # Without a difference, the builder would give back the shared kernel.
        kernel = module[name].with_attrs({PATTERN: patterns[call], "fast_copy": True})
        copy = mutator.builder_.add_func(kernel, name.name_hint)
        return relax.Call(call.op, [copy, *operands], call.attrs, call.ty_args)

    return map_calls(module, replace)
