"""Kernels to Program: order, cascades, allocation and prefetch."""
