"""Takes a model from ONNX, through a level's passes, to a library."""
