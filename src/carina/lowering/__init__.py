"""Graph to Kernels."""
