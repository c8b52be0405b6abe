"""Asks onnx and onnxruntime for what a case needs, through workers, and imports neither."""
