"""Looks inside the importer and the passes, to explain a failure."""
