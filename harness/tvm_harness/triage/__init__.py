"""Reduces a failure to its smallest model, and finds the pass at fault."""
