"""Makes a library for a CPU raise an IndexError for an index outside its table."""

from tvm import IRModule, relax
from tvm.target import Target

from tvm_harness.in_tvm.fast.calls import sizes_of, static_size
from tvm_harness.in_tvm.fast.cpu.scripts import call_script
from tvm_harness.in_tvm.fast.indices import guard_indices

_CHECK_INDICES = """
@T.prim_func(private=True, s_tir=True)
def check_indices(outside: T.Buffer((1,), "int32"), zero: T.Buffer((), "int32")):
    with T.sblock("root"):
        with T.Assert(outside[0] <= 0, "{message}", error_kind="IndexError"):
            zero[()] = 0
"""


def check_indices(module: IRModule, _target: Target) -> IRModule:
    return guard_indices(module, _raising_if_any)


def _raising_if_any(
    builder: relax.BlockBuilder, is_outside: relax.Expr, table: relax.Expr
) -> relax.Expr:
    flags = relax.op.astype(is_outside, "int32")
    found = relax.op.max(flags) if is_outside.ty.ndim else flags
    shape = ", ".join(str(static_size(size) or "?") for size in sizes_of(table) or ())
    text = _CHECK_INDICES.format(message=f"an index is outside its table of shape [{shape}]")
    operands = [builder.emit(relax.op.reshape(found, [1]))]
    return call_script(builder, "check_indices", text, operands, [relax.TensorType((), "int32")])[0]
