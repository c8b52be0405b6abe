"""Draws valid ONNX graphs at random, and makes failing ones simpler."""
