"""Reads and writes feature maps in the regions, by the hardware's address formula."""

from collections.abc import Iterator, Mapping
from typing import Final, TypeAlias

import numpy as np

from carina.errors import InvalidStream
from carina.numerics.types import UINT8, Array, DType, ceil_div
from carina.program.commands import BRICK_CHANNELS, TABLES, FeatureMap, Layout, Span, Transfer

Regions: TypeAlias = Mapping[int, Array]

POISON: Final = 0xA5  # For bytes whose value the hardware does not promise.

# NumPy copies whole bricks many times faster than their lanes.
_BRICKS: Final[dict[int, DType]] = {size: np.dtype((np.void, BRICK_CHANNELS * size)) for size in (1, 2, 4, 8)}


def region_name(region: int) -> str:
    return "table memory" if region == TABLES else f"region {region}"


def _view(
    regions: Regions, region: int, start: int, shape: tuple[int, ...], strides: tuple[int, ...], dtype: DType
) -> Array:
    try:
        if regions[region].size:  # NumPy takes an empty buffer to be large enough for anything.
            return np.ndarray(shape, dtype, regions[region], start, strides)
    except (KeyError, ValueError, TypeError, OverflowError):
        pass
    size_bytes = regions[region].size if region in regions else 0
    raise InvalidStream(f"an access from byte {start:,} goes outside the {size_bytes:,} bytes of {region_name(region)}")


def span_bytes(regions: Regions, span: Span) -> Array:
    return _view(regions, span.region, span.start, (span.size_bytes,), (1,), UINT8)


def _tile(regions: Regions, source: FeatureMap, address: int, rows: int, columns: int) -> Array:
    """Elements in NHWC, and otherwise whole bricks."""
    region, _, (_, _, channels), dtype, layout, row_stride, column_stride, brick_stride, _ = source
    if layout is Layout.NHWC:
        strides = row_stride, column_stride, dtype.itemsize
        return _view(regions, region, address, (rows, columns, channels), strides, dtype)
    brick = _BRICKS[dtype.itemsize]
    shape = rows, columns, ceil_div(channels, BRICK_CHANNELS)
    return _view(regions, region, address, shape, (row_stride, brick.itemsize, brick_stride), brick)


def _tiles(regions: Regions, source: FeatureMap) -> Iterator[tuple[tuple[slice, slice], Array]]:
    """Each tile, and the part of the map that it holds."""
    assert source.tiles is not None
    rows, columns, _ = source.shape
    rows0, rows1, columns0, address1, address2, address3 = source.tiles
    for top, bottom, left, right, address in (
        (0, min(rows, rows0), 0, min(columns, columns0), source.address),
        (0, min(rows, rows1), columns0, columns, address1),
        (rows0, rows, 0, min(columns, columns0), address2),
        (rows1, rows, columns0, columns, address3),
    ):
        if top < bottom and left < right:
            yield (slice(top, bottom), slice(left, right)), _tile(regions, source, address, bottom - top, right - left)


def read_map(regions: Regions, source: FeatureMap) -> Array:
    """[H, W, C]. It may be a view of the region."""
    rows, columns, channels = source.shape
    if source.tiles is None:
        values = _tile(regions, source, source.address, rows, columns)
    else:
        tiles = list(_tiles(regions, source))
        values = np.empty((rows, columns, tiles[0][1].shape[2]), tiles[0][1].dtype)
        for part, tile in tiles:
            values[part] = tile
    if source.layout is Layout.NHWC:
        return values
    return np.ascontiguousarray(values).view(source.dtype)[:, :, :channels]


def write_map(regions: Regions, target: FeatureMap, values: Array) -> None:
    rows, columns, channels = target.shape
    if target.layout is Layout.NHCWB16:
        brick = _BRICKS[target.dtype.itemsize]
        if channels % BRICK_CHANNELS:
            lanes = np.full((rows, columns, ceil_div(channels, BRICK_CHANNELS) * brick.itemsize), POISON, UINT8)
            lanes.view(target.dtype)[:, :, :channels] = values
            values = lanes
        values = np.ascontiguousarray(values).view(brick)
    if target.tiles is None:
        _tile(regions, target, target.address, rows, columns)[...] = values
    else:
        for part, tile in _tiles(regions, target):
            tile[...] = values[part]


def copy(regions: Regions, transfer: Transfer) -> None:
    source, target, pattern = transfer
    if pattern is None:
        span_bytes(regions, target)[...] = span_bytes(regions, source)
        return
    planes, rows, run_bytes, source_strides, target_strides, indices = pattern

    def side(span: Span, strides: tuple[int, int], count: int) -> Array:
        return _view(regions, span.region, span.start, (planes, count, run_bytes), (*strides, 1), UINT8)

    if indices is None:
        side(target, target_strides, rows)[...] = side(source, source_strides, rows)
        return
    region, start, _ = indices.span
    numbers = _view(regions, region, start, (planes, rows), (indices.plane_stride, 4), np.dtype("<i4"))
    # What the hardware does with an index out of range is not known, and TFLite's kernels give no answer either.
    picked = np.arange(planes)[:, None], np.clip(numbers, 0, indices.greatest)
    if indices.scatter:
        side(target, target_strides, indices.greatest + 1)[picked] = side(source, source_strides, rows)
    else:
        side(target, target_strides, rows)[...] = side(source, source_strides, indices.greatest + 1)[picked]
