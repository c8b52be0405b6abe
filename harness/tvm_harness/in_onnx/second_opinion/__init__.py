"""Checks onnxruntime's outputs against ONNX's evaluator and specification."""
