"""The calls to onnx and onnxruntime. This code runs only in workers and in standalone scripts."""
