"""Names for TVM's types, where its own name says too little or differs between releases."""

from typing import Any, TypeAlias

import tvm

# A scalar or an index inside a kernel. TVM uses one class for these and for Relax's values.
PrimExpr: TypeAlias = tvm.ir.Expr
# The length of an axis, which may be symbolic.
Size: TypeAlias = int | PrimExpr
# A block as a statement, which `Schedule.get` gives for an `SBlockRV`. TVM 0.27 moved its class.
SBlock: TypeAlias = Any
# The part of a buffer that a block reads or writes, or one load from it. TVM 0.27 renamed both.
BufferAccess: TypeAlias = Any
