"""Generates random valid ONNX graphs, and simplifies those that fail."""
