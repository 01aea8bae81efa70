"""Graph to Kernels."""

from carina.lowering.driver import Refused, lower

__all__ = ["Refused", "lower"]
