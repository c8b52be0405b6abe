"""Makes, builds and times single kernels."""
