"""A TVM environment, and the toolchain around it."""
