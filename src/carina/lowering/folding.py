"""Convolutions with few channels, reshaped so that neighbouring pixels fill the array's idle lanes."""

from carina.kernels.ir import Strided
from carina.lowering.builder import KernelBuilder
from carina.lowering.sliding import Filter, apply_to_vectors, slide
from carina.numerics.window import Window


def convolve(builder: KernelBuilder, what: Filter, source: Strided, target: Strided, window: Window | None) -> None:
    if window is None:
        apply_to_vectors(builder, what, source, target)
    else:
        slide(builder, what, source, target, window)
