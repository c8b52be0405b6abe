"""The passes of the level `fast` for NVIDIA's GPUs."""
