"""Runs in the Python of `--peer-python`, which needs only onnxruntime-gpu and numpy."""
