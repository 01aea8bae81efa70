"""Running source and compiled models on the host."""
