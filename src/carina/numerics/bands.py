"""Cuts the work of a sliding window into tiles that stay in cache, and widens the input under each."""

from collections.abc import Iterator
from typing import Final, NamedTuple

import numpy as np

from carina.numerics.types import INT32, INT64, Array, DType, ceil_div, value_range
from carina.numerics.window import Window
from carina.numerics.window_loops import SPARE, fill_band, fold_taps

FLOAT32: Final[DType] = np.dtype(np.float32)
FLOAT64: Final[DType] = np.dtype(np.float64)

_FOLD_TILE_SUMS: Final = 1 << 16


def sum_type(dtype: DType, zero: int, weight_sum: int, one_sign_sum: int) -> DType:
    """The quickest type that holds every partial sum exactly, whatever the order of the additions."""
    least, greatest = value_range(dtype)
    smaller, larger = sorted((max(0, zero - least), max(0, greatest - zero)))
    bound = max(smaller * weight_sum + (larger - smaller) * one_sign_sum, larger, abs(zero))
    return FLOAT32 if bound <= 1 << 24 else FLOAT64 if bound <= 1 << 53 else INT64


def as_batch(x: Array) -> Array:
    """NHWC, in a type that the loops read."""
    if x.dtype.char not in "bBhi":
        if x.itemsize >= 4 and x.size and not -(1 << 31) <= x.min() <= x.max() < 1 << 31:
            raise OverflowError("a window slides over at most 32 bits")
        x = x.astype(INT32)
    return x if x.ndim == 4 else x[None]


class Tile(NamedTuple):
    first: int  # Output positions before this tile in its image.
    rows: int
    columns: int
    top: int  # Where its band starts in the input.
    left: int
    band_rows: int


class Bands:
    """The tiles of one geometry, each either whole output rows or part of one row.

    With `split`, a band holds each phase of the column stride apart, so a tap reads one run along an output row.
    """

    def __init__(self, window: Window, size: tuple[int, int], channels: int, positions: int, split: bool) -> None:
        (down, across), (height, width) = window, size
        columns = ceil_div(width, ceil_div(width, positions))
        rows = ceil_div(height, ceil_div(height, max(1, positions // width)))
        self.positions = rows * columns
        self.step = across.stride if split else 1
        self.phases = min(self.step, across.extent)
        self.band_columns = ((columns - 1) * across.stride + across.extent - 1) // self.step + 1
        pitch = self.phases * self.band_columns * channels
        self.row_step = down.stride * pitch
        self.elements = ((rows - 1) * down.stride + down.extent) * pitch + SPARE
        reach = np.arange(across.taps, dtype=INT64) * across.dilation
        along = (reach % self.step * self.band_columns + reach // self.step) * channels
        self.offsets = np.add.outer(np.arange(down.taps, dtype=INT64) * (down.dilation * pitch), along).ravel()
        self.tiles = [
            Tile(
                row * width + column,
                count := min(rows, height - row),
                min(columns, width - column),
                row * down.stride - down.before,
                column * across.stride - across.before,
                (count - 1) * down.stride + down.extent,
            )
            for row in range(0, height, rows)
            for column in range(0, width, columns)
        ]
        self._image_positions = height * width

    def fill(self, x: Array, band: Array, zero: int, padding: int) -> Iterator[tuple[int, int, int]]:
        """Fills `band` for each tile of NHWC `x` in turn, and gives its first output position, rows and columns."""
        for number in range(len(x)):
            image = x[number]
            for first, rows, columns, top, left, band_rows in self.tiles:
                fill_band(image, band, zero, padding, top, left, band_rows, self.phases, self.band_columns, self.step)
                yield number * self._image_positions + first, rows, columns

    def fold(self, x: Array, zero: int, padding: int, how: int, weights: Array) -> Iterator[tuple[Array, int, int]]:
        """Folds each channel over the taps. Gives each tile's sums, its first output element and their count."""
        channels = x.shape[3]
        band = np.empty(self.elements, weights.dtype)
        sums = np.empty(self.positions * channels, weights.dtype)
        for first, rows, columns in self.fill(x, band, zero, padding):
            fold_taps(band, sums, self.offsets, weights, how, rows, self.row_step, columns * channels)
            yield sums, first * channels, rows * columns * channels


def folding_bands(window: Window, size: tuple[int, int], channels: int) -> Bands:
    strides = window.rows.stride * min(window.columns.stride, window.columns.extent)
    # Several rows at once share their input rows, which is worth leaving the nearest cache for.
    several_rows = min(4 * size[1], 16 * _FOLD_TILE_SUMS // (channels * strides))
    return Bands(window, size, channels, max(1, _FOLD_TILE_SUMS // (channels * strides), several_rows), split=True)
