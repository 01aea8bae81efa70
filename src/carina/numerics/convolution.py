"""Exact convolution: matrix products in the quickest float type that the weights prove exact."""

from dataclasses import replace
from typing import Final

import numpy as np

from carina.numerics.bands import Bands, as_batch, folding_bands, sum_type
from carina.numerics.fixed_point import bytes_of
from carina.numerics.scaling import Stage
from carina.numerics.stage_loops import Finisher
from carina.numerics.types import INT16, INT64, Array, DType
from carina.numerics.window import POINT, Axis, Window
from carina.numerics.window_loops import RUN, SPARE, WEIGH, gather_patches, greatest_sums

_TILE_ELEMENTS: Final = 1 << 17
_LEAST_TILE_POSITIONS: Final = 256  # BLAS repacks the weights for every product.
_MOST_TILE_ELEMENTS: Final = 1 << 22


class Convolution:
    """stage(bias + sum of (x - zero) * weight), prepared from OHWI weights. Several threads may run it at once."""

    def __init__(self, weights: Array, bias: Array, stage: Stage, groups: int = 1) -> None:
        self._outputs, _, _, depth = weights.shape
        self._depthwise = groups > 1 and depth == 1
        self._groups: list[Convolution] = []
        if groups > 1 and depth > 1:
            share = self._outputs // groups
            parts = [slice(first, first + share) for first in range(0, self._outputs, share)]
            self._groups = [Convolution(weights[part], bias[part], _channels_of(stage, part)) for part in parts]
            return
        self._weights = np.ascontiguousarray(weights, INT16).reshape(self._outputs, -1)
        self._weight_sums = greatest_sums(self._weights)
        self._finisher = Finisher(stage, np.asarray(bias, INT64))
        self._matrices: dict[tuple[DType, int], Array] = {}
        self._bands: dict[tuple[Window, tuple[int, int]], Bands] = {}

    def run(self, x: Array, zero: int, window: Window, size: tuple[int, int], dtype: DType) -> Array:
        """Convolves [H, W, C] or [N, H, W, C] into `size` rows and columns. Positions outside `x` are padding."""
        if self._groups:
            parts = zip(self._groups, np.split(x, len(self._groups), axis=-1))
            return np.concatenate([group.run(part, zero, window, size, dtype) for group, part in parts], axis=-1)
        result = np.empty((*x.shape[:-3], *size, self._outputs), dtype)
        if result.size:
            if (matrix := self._matrices.get((x.dtype, zero))) is None:
                matrix = self._matrices[x.dtype, zero] = self._matrix(sum_type(x.dtype, zero, *self._weight_sums))
            method = self._weigh_channels if self._depthwise else self._multiply
            method(as_batch(x), zero, window, size, matrix, bytes_of(result), dtype.itemsize)
        return result

    def _matrix(self, dtype: DType) -> Array:
        if self._depthwise:
            return np.ascontiguousarray(self._weights[np.arange(self._outputs + RUN) % self._outputs].T, dtype)
        return self._weights.astype(dtype).T

    def _weigh_channels(
        self, x: Array, zero: int, window: Window, size: tuple[int, int], matrix: Array, stored: Array, width: int
    ) -> None:
        if x.shape[3] != self._outputs:
            x = np.repeat(x, self._outputs // x.shape[3], axis=3)
        if (bands := self._bands.get((window, size))) is None:
            bands = self._bands[window, size] = folding_bands(window, size, self._outputs)
        for sums, first, count in bands.fold(x, zero, 0, WEIGH, matrix):
            self._finisher.store(sums, stored, first, count, width)

    def _multiply(
        self, x: Array, zero: int, window: Window, size: tuple[int, int], matrix: Array, stored: Array, width: int
    ) -> None:
        (depth, outputs), channels, (down, across) = matrix.shape, x.shape[3], window
        if depth == channels and not (down.before or across.before):
            picked = x[:, :: down.stride, :: across.stride]
            if picked.shape[1:3] == size:
                x, window = picked.reshape(1, 1, -1, channels), POINT
                size = (1, x.shape[2])
        if (bands := self._bands.get((window, size))) is None:
            elements = max(depth, channels * window.rows.stride * window.columns.stride) + outputs
            positions = max(_TILE_ELEMENTS // elements, min(_LEAST_TILE_POSITIONS, _MOST_TILE_ELEMENTS // elements), 1)
            bands = self._bands[window, size] = Bands(window, size, channels, positions, split=False)
        band = np.empty(bands.elements, matrix.dtype)
        patches = band if window is POINT else np.empty(bands.positions * depth + SPARE, matrix.dtype)
        sums = np.empty((bands.positions, outputs), matrix.dtype)
        joined = across.taps if across.dilation == 1 else 1  # Taps that lie side by side in the band.
        for first, rows, columns in bands.fill(x, band, zero, 0):
            count = rows * columns
            if patches is not band:
                offsets, step = bands.offsets[::joined].copy(), across.stride * channels
                gather_patches(band, patches, offsets, joined * channels, rows, bands.row_step, columns, step)
            np.dot(patches[: count * depth].reshape(count, depth), matrix, sums[:count])
            self._finisher.store(sums.ravel(), stored, first * outputs, count * outputs, width)


class TransposedConvolution:
    """Input position i adds to output position i * stride + tap - crop: one convolution for each phase."""

    def __init__(self, weights: Array, bias: Array, stage: Stage, strides: tuple[int, int]) -> None:
        self._outputs, self._strides = len(weights), strides
        self._phases = []
        for row, column in np.ndindex(strides):
            taps = weights[:, row :: strides[0], column :: strides[1]][:, ::-1, ::-1]
            if not taps.size:
                taps = np.zeros_like(weights[:, :1, :1])
            self._phases.append(((row, column), taps.shape[1:3], Convolution(taps, bias, stage)))

    def run(self, x: Array, zero: int, crop: tuple[int, int], size: tuple[int, int], dtype: DType) -> Array:
        result = np.empty((len(x), *size, self._outputs), dtype)
        for phases, taps, convolution in self._phases:
            firsts = [(phase - cut) % stride for phase, cut, stride in zip(phases, crop, self._strides)]
            axes = (
                Axis(count, before=count - 1 - (first + cut) // stride)
                for count, first, cut, stride in zip(taps, firsts, crop, self._strides)
            )
            part = result[:, firsts[0] :: self._strides[0], firsts[1] :: self._strides[1]]
            part[...] = convolution.run(x, zero, Window(*axes), (part.shape[1], part.shape[2]), dtype)
        return result


def _channels_of(stage: Stage, part: slice) -> Stage:
    if len(stage.shifts) == 1:
        return stage
    return replace(stage, multipliers=stage.multipliers[part], shifts=stage.shifts[part])
