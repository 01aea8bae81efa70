"""The accelerators, and the memory systems around them."""
