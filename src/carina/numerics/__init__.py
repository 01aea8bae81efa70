"""Fixed-point arithmetic and the compiled inner loops."""
