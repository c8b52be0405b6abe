"""Answers whether TVM can run a model, and how it should be built."""
