"""Follows a graph's symbolic sizes as formulas, to repair the graph and to find its limits."""
