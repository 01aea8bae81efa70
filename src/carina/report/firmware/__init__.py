"""C and C++ that put a compiled model into firmware."""
