"""Times onnxruntime, as the peer that builds are compared with."""
