"""Measures how far rounding can move a model's outputs."""
