# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""The compiled loops that turn exact sums into stored elements."""

from typing import Any

import cython

from carina.numerics.scaling import Rounding, Stage
from carina.numerics.types import Array

Sum = cython.fused_type(
    cython.schar, cython.uchar, cython.short, cython.int, cython.longlong, cython.float, cython.double
)
Stored = cython.fused_type(cython.uchar, cython.ushort, cython.uint, cython.ulonglong)
Index = cython.fused_type(cython.uchar, cython.ushort)

# A product is rounded as (product + addend) >> shift, which holds in 64 bits for a sum under `reach`.
Channel = cython.struct(
    bias=cython.longlong,
    multiplier=cython.longlong,
    shift=cython.longlong,
    reach=cython.longlong,
    addend=cython.longlong,
    negative_addend=cython.longlong,
)

CHUNK = cython.declare(cython.Py_ssize_t, 256)
STEP = cython.declare(cython.double, 65536)  # An estimate counts in these parts of one step of the result.
LARGEST = cython.declare(cython.longlong, 0x7FFFFFFFFFFFFFFF)
ONE = cython.declare(cython.ulonglong, 1)
DOUBLE = cython.declare(cython.int, Rounding.DOUBLE)
AWAY = cython.declare(cython.int, Rounding.AWAY)
FLOOR = cython.declare(cython.int, Rounding.FLOOR)
TRUNCATE = cython.declare(cython.int, Rounding.TRUNCATE)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _scale_wide(
    value: cython.longlong, multiplier: cython.longlong, shift: cython.longlong, rounding: cython.int
) -> cython.longlong:
    """Works on the magnitude of the product, in two 64-bit halves, and saturates."""
    negative: cython.bint = (value < 0) != (multiplier < 0)
    mask: cython.ulonglong = (ONE << 32) - 1
    a: cython.ulonglong = cython.cast(cython.ulonglong, value)
    b: cython.ulonglong = cython.cast(cython.ulonglong, multiplier)
    a = ~a + 1 if value < 0 else a
    b = ~b + 1 if multiplier < 0 else b
    middle: cython.ulonglong = (a >> 32) * (b & mask) + ((a & mask) * (b & mask) >> 32)
    other: cython.ulonglong = (a & mask) * (b >> 32) + (middle & mask)
    high: cython.ulonglong = (a >> 32) * (b >> 32) + (middle >> 32) + (other >> 32)
    low: cython.ulonglong = a * b
    add_high: cython.ulonglong = 0
    add_low: cython.ulonglong = 0
    if shift > 0 and rounding != TRUNCATE and (rounding != FLOOR or negative):
        bit: cython.longlong = shift if rounding == FLOOR else shift - 1
        add_high, add_low = (ONE << (bit - 64) if bit >= 64 else 0), (ONE << bit if bit < 64 else 0)
        if rounding == DOUBLE and shift > 31:
            add_low += ONE << 30
        if negative and rounding != AWAY:
            add_high -= add_low == 0
            add_low -= 1
    low += add_low
    high += add_high + (low < add_low)
    if shift >= 64:
        low, high = high >> (shift - 64), 0
    elif shift > 0:
        low, high = (low >> shift) | (high << (64 - shift)), high >> shift
    if high or low >> 63:
        low = (ONE << 63) - (not negative)
    result: cython.longlong = cython.cast(cython.longlong, ~low + 1 if negative else low)
    return result


@cython.final
@cython.cclass
class Finisher:
    """A Stage and a bias, ready to apply to sums whose last axis is the channel.

    A result of about 8 bits is first estimated in float32, which every vector unit has. The estimate stands only
    where it is further from a rounding boundary than its greatest error; elsewhere the integers decide.
    """

    _memory: bytearray
    _channels = cython.declare("Channel*")
    _count: cython.Py_ssize_t
    _rounding: cython.int
    _zero: cython.longlong
    _low: cython.longlong  # Less the zero point, as is `_high`.
    _high: cython.longlong
    _factors: cython.p_float  # These three go on for a chunk past the last channel, starting over.
    _offsets: cython.p_float
    _drops: cython.p_float  # What DOUBLE takes off a negative result.
    _has_drops: cython.bint
    _margin: cython.int  # Twice the estimate's greatest error; 0 if there is no estimate.

    @cython.locals(multipliers="const long long[:]", shifts="const long long[:]", biases="const long long[:]")
    def __init__(self, stage: Stage, bias: Array) -> None:
        """`bias` is int64: one entry, or one for each channel."""
        multipliers, shifts, biases = stage.multipliers, stage.shifts, bias
        count: cython.Py_ssize_t = max(multipliers.shape[0], biases.shape[0])
        if shifts.shape[0] != multipliers.shape[0] or {len(multipliers), len(biases)} - {1, count} or not count:
            raise ValueError("the scales and biases are not for the same channels")
        self._count, self._rounding, self._zero = count, stage.rounding, stage.zero
        self._low = max(stage.low - stage.zero, -LARGEST - 1)
        self._high = min(stage.high - stage.zero, LARGEST)
        self._memory = bytearray(count * cython.sizeof(Channel) + 3 * 4 * (count + CHUNK))
        self._channels = cython.cast("Channel*", cython.cast(cython.p_char, self._memory))
        self._factors = cython.cast(cython.p_float, self._channels + count)
        self._offsets = self._factors + (count + CHUNK)
        self._drops = self._offsets + (count + CHUNK)
        c: cython.Py_ssize_t
        for c in range(count):
            scale: cython.Py_ssize_t = c if multipliers.shape[0] > 1 else 0
            if shifts[scale] < 0:
                raise ValueError("a shift is negative")
            self._set_channel(c, biases[c if biases.shape[0] > 1 else 0], multipliers[scale], min(shifts[scale], 127))
        if self._rounding < FLOOR and -256 <= self._low <= 256 and self._low <= self._high < self._low + 256:
            self._set_estimate()

    @cython.cfunc
    def _set_channel(
        self, c: cython.Py_ssize_t, bias: cython.longlong, multiplier: cython.longlong, shift: cython.longlong
    ) -> cython.void:
        self._channels[c].bias, self._channels[c].multiplier, self._channels[c].shift = bias, multiplier, shift
        if shift > 62:
            return
        self._channels[c].reach = abs((LARGEST >> 2) // (multiplier or 1))
        whole: cython.longlong = ONE << shift
        half: cython.longlong = 0 if self._rounding >= FLOOR else whole >> 1
        nudge: cython.longlong = 1 << 30 if self._rounding == DOUBLE and shift > 31 else 0
        self._channels[c].addend, self._channels[c].negative_addend = half + nudge, half - nudge
        if self._rounding == TRUNCATE:
            self._channels[c].negative_addend = whole - 1
        elif self._rounding == AWAY and shift > 0:
            self._channels[c].negative_addend = half - 1

    @cython.cfunc
    def _set_estimate(self) -> cython.void:
        """sum * factor + offset counts up from `low`, so that a cast rounds down, and is raised by its error."""
        largest: cython.double = 0
        c: cython.Py_ssize_t
        for c in range(self._count):
            largest = max(largest, abs(self._channels[c].bias * (self._channels[c].multiplier * self._unit(c))))
        if largest > 1 << 17:
            return
        # Within the clamp, the offset is rounded once, the product three times, and their sum twice.
        offset: cython.double = largest + abs(self._low) + 1
        error: cython.int = 1 + cython.cast(cython.int, (offset + 3 * (offset + 272) + 2 * 272) * STEP / (1 << 24))
        self._margin = 2 * error
        for c in range(self._count):
            factor: cython.double = self._channels[c].multiplier * self._unit(c) * STEP
            twice: cython.bint = self._rounding == DOUBLE and self._channels[c].shift > 31
            nudge: cython.double = self._unit(c) * (1 << 30) * STEP if twice else 0
            self._factors[c], self._drops[c] = factor, 2 * nudge
            self._offsets[c] = self._channels[c].bias * factor + (0.5 - self._low) * STEP + nudge + error
            self._has_drops |= twice and self._low < 0
        for c in range(self._count, self._count + CHUNK):
            self._factors[c] = self._factors[c - self._count]
            self._offsets[c] = self._offsets[c - self._count]
            self._drops[c] = self._drops[c - self._count]

    @cython.cfunc
    @cython.exceptval(check=False)
    def _unit(self, c: cython.Py_ssize_t) -> cython.double:
        half: cython.longlong = self._channels[c].shift // 2
        unit: cython.double = 1.0 / (1.0 * (ONE << half) * (ONE << half) * (1 + self._channels[c].shift % 2))
        return unit

    @cython.locals(sums="const Sum[::1]", stored="unsigned char[::1]")
    def store(
        self, sums: Array, stored: Array, first: cython.Py_ssize_t, count: cython.Py_ssize_t, size: cython.int
    ) -> None:
        """Finishes the first `count` sums into elements of `size` bytes, from element `first` of the bytes `stored`."""
        if count > sums.shape[0] or first < 0 or (first + count) * size > stored.shape[0] or size not in (1, 2, 4, 8):
            raise ValueError("the sums do not fit")
        if count <= 0:
            return
        source = cython.address(sums[0])
        target: cython.p_uchar = cython.address(stored[first * size])
        exact = cython.declare("long long[256]")
        channel: cython.Py_ssize_t = first % self._count
        advance: cython.Py_ssize_t = CHUNK % self._count
        start: cython.Py_ssize_t = 0
        with cython.nogil:
            while start < count:
                length: cython.Py_ssize_t = min(CHUNK, count - start)
                if size == 1 and self._margin:
                    _estimate(self, source + start, target + start, length, channel)
                else:
                    _compute(self, source + start, exact, length, channel)
                    if size == 1:
                        _narrow(exact, target + start, length)
                    elif size == 2:
                        _narrow(exact, cython.cast(cython.p_ushort, target) + start, length)
                    elif size == 4:
                        _narrow(exact, cython.cast(cython.p_uint, target) + start, length)
                    else:
                        _narrow(exact, cython.cast(cython.p_ulonglong, target) + start, length)
                start += length
                channel += advance - (self._count if channel + advance >= self._count else 0)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
@cython.locals(sums="const Sum*")
def _estimate(
    stage: Finisher, sums: Any, stored: cython.p_uchar, count: cython.Py_ssize_t, channel: cython.Py_ssize_t
) -> cython.void:
    factors, offsets, drops = stage._factors + channel, stage._offsets + channel, stage._drops + channel
    has_drops: cython.bint = stage._has_drops
    low: cython.float = 0.5 * STEP
    high: cython.float = (0.5 + stage._high - stage._low) * STEP
    # Within an eighth of a step of zero, the result is 0 with or without the drop.
    negative: cython.float = (0.625 - stage._low) * STEP
    base: cython.uchar = stage._low + stage._zero
    margin: cython.int = stage._margin
    estimates = cython.declare("int[256]")
    doubt: cython.int = 0
    i: cython.Py_ssize_t
    for i in range(count):
        y: cython.float = cython.cast(cython.float, sums[i]) * factors[i] + offsets[i]
        if has_drops:
            below: cython.float = 1 if y < negative else 0
            y -= below * drops[i]
        y = y if y > low else low
        y = y if y < high else high
        estimate: cython.int = cython.cast(cython.int, y)
        estimates[i] = estimate
        doubt |= (estimate & 0xFFFF) - margin
        stored[i] = cython.cast(cython.uchar, estimate >> 16) + base
    if doubt < 0:
        for i in range(count):
            if estimates[i] & 0xFFFF < margin:
                exact: cython.longlong = cython.cast(cython.longlong, sums[i])
                exact = _scale(stage._channels[(channel + i) % stage._count], exact, stage._rounding)
                stored[i] = min(max(exact, stage._low), stage._high) + stage._zero


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
@cython.locals(scale=Channel)
def _scale(scale: Any, value: cython.longlong, rounding: cython.int) -> cython.longlong:
    value += scale.bias
    if value >= scale.reach or value <= -scale.reach:
        return _scale_wide(value, scale.multiplier, scale.shift, rounding)
    value *= scale.multiplier
    addend: cython.longlong = scale.addend + ((value >> 63) & (scale.negative_addend - scale.addend))
    scaled: cython.longlong = (value + addend) >> scale.shift
    return scaled


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
@cython.locals(sums="const Sum*")
def _compute(
    stage: Finisher, sums: Any, exact: cython.p_longlong, count: cython.Py_ssize_t, channel: cython.Py_ssize_t
) -> cython.void:
    low: cython.longlong = stage._low
    high: cython.longlong = stage._high
    zero: cython.longlong = stage._zero
    rounding: cython.int = stage._rounding
    only = cython.declare(Channel, stage._channels[0])
    i: cython.Py_ssize_t
    if stage._count == 1:
        for i in range(count):
            exact[i] = min(max(_scale(only, cython.cast(cython.longlong, sums[i]), rounding), low), high) + zero
        return
    start: cython.Py_ssize_t = 0
    while start < count:
        scales = cython.declare("Channel*", stage._channels + channel)
        run: cython.Py_ssize_t = min(count - start, stage._count - channel)
        for i in range(run):
            value: cython.longlong = _scale(scales[i], cython.cast(cython.longlong, sums[start + i]), rounding)
            exact[start + i] = min(max(value, low), high) + zero
        start, channel = start + run, 0


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
@cython.locals(stored="Stored*")
def _narrow(exact: cython.p_longlong, stored: Any, count: cython.Py_ssize_t) -> cython.void:
    i: cython.Py_ssize_t
    for i in range(count):
        stored[i] = exact[i]


@cython.locals(indices="const Index[::1]", table="const Stored[::1]", found=Stored[::1])
def look_up(indices: Array, flip: cython.uint, table: Array, found: Array) -> None:
    """found = table[indices ^ flip], all as unsigned integers."""
    entries: cython.Py_ssize_t = 1 << (8 * cython.sizeof(indices[0]))
    if table.shape[0] != entries or flip >= entries or found.shape[0] != indices.shape[0]:
        raise ValueError("the table does not suit the indices")
    i: cython.Py_ssize_t
    with cython.nogil:
        for i in range(indices.shape[0]):
            found[i] = table[indices[i] ^ flip]
