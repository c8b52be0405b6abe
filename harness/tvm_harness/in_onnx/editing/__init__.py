"""Changes a model: for a prepare mode, or to reduce it."""
