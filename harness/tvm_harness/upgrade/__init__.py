"""Answers whether moving from one TVM to another is safe."""
