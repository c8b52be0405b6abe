"""Computes a model's expected outputs."""
