"""Reads, describes and writes ONNX models."""
