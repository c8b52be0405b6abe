"""Identifies failures, and compares them with what is expected."""
