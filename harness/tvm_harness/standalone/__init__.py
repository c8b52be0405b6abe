"""Writes scripts that run where this package is not installed."""
