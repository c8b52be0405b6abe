"""An emulated CUDA driver, which runs the PTX of a real build on the CPU."""
