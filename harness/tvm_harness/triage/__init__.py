"""Turns a failure into its smallest model and the pass at fault."""
