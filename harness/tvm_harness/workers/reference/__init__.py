"""Calls onnx and onnxruntime through workers, without importing either."""
