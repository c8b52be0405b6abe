"""Maps the calls of a run to the nodes of the ONNX model."""
