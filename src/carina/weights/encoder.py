"""Compresses a weight sequence into an MLW stream."""

import numpy as np

from carina.numerics.types import Array
from carina.weights.alphabets import Alphabets, fit_alphabets
from carina.weights.search import choose_slices
from carina.weights.writer import write


def encode(sequence: Array, effort: int) -> bytes:
    """Effort 0 uses no palettes and cuts coarsely."""
    alphabets = fit_alphabets(sequence, effort > 0)
    if alphabets is None:
        return _zeros(sequence)
    piece = 8 if effort > 0 and len(sequence) < 32768 else 16  # Finer pieces gain under 0.01%.
    return write(sequence, alphabets, choose_slices(sequence, alphabets, piece))


def _zeros(sequence: Array) -> bytes:
    """One explicit zero and a run, as Arm's encoder has it."""
    block, indices = np.array([[1, 0, 0, 2]], np.int16), np.zeros((1, 512), np.int16)
    return write(sequence, Alphabets(block, indices, indices[:0]), np.array([[len(sequence), 0, 3, 0]], np.intc))
