"""Reads and writes the files that outlive a run."""
