"""Finds defects of TVM in generated graphs."""
