"""The kinds of kernel by which FuseOps decides what to fuse."""

# The attribute that holds a kernel's kind.
PATTERN = "op_pattern"
# TVM's numbers. After a kernel that takes an epilogue, FuseOps may add elementwise operators.
ELEMENTWISE, BROADCAST, MOVING, TAKES_EPILOGUE, NEVER_FUSED = 0, 1, 2, 4, 8
