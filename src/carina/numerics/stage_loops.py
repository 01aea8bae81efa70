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

CHUNK = cython.declare(cython.Py_ssize_t, 128)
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
    _biases: cython.p_float  # These three go on for a chunk past the last channel, starting over.
    _factors: cython.p_float
    _nudges: cython.p_float
    _error: cython.float  # 0 if there is no estimate.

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
        self._biases = cython.cast(cython.p_float, self._channels + count)
        self._factors = self._biases + (count + CHUNK)
        self._nudges = self._factors + (count + CHUNK)
        c: cython.Py_ssize_t
        for c in range(count):
            scale: cython.Py_ssize_t = c if multipliers.shape[0] > 1 else 0
            if shifts[scale] < 0:
                raise ValueError("a shift is negative")
            self._set_channel(c, biases[c if biases.shape[0] > 1 else 0], multipliers[scale], min(shifts[scale], 127))
        if self._rounding < FLOOR and self._low >= -256 and self._low <= self._high <= 256:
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
        # In units of 2**-24: eight roundings of a result of at most 256, and more where a bias too large for
        # float32 might cancel a sum.
        cancelled: cython.double = 0
        c: cython.Py_ssize_t
        for c in range(self._count):
            shift: cython.longlong = self._channels[c].shift
            step: cython.double = 1.0 / (ONE << (shift // 2)) / (ONE << (shift // 2)) / (1 + shift % 2)
            self._biases[c], self._factors[c] = self._channels[c].bias, self._channels[c].multiplier * step
            self._nudges[c] = step * (1 << 30) if self._rounding == DOUBLE and shift > 31 else 0
            if abs(self._biases[c]) >= 1 << 23:
                cancelled = max(cancelled, abs(self._biases[c] * self._factors[c]))
        for c in range(self._count, self._count + CHUNK):
            self._biases[c] = self._biases[c - self._count]
            self._factors[c] = self._factors[c - self._count]
            self._nudges[c] = self._nudges[c - self._count]
        self._error = (10 * 256 + 3 * cancelled) / (1 << 24) if cancelled < 1 << 18 else 0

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
        exact = cython.declare("long long[128]")
        start: cython.Py_ssize_t = 0
        with cython.nogil:
            while start < count:
                length: cython.Py_ssize_t = min(CHUNK, count - start)
                channel: cython.Py_ssize_t = (first + start) % self._count
                if size > 1 or not self._error or not _estimate(self, source + start, target + start, length, channel):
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


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
@cython.locals(sums="const Sum*")
def _estimate(
    stage: Finisher, sums: Any, stored: cython.p_uchar, count: cython.Py_ssize_t, channel: cython.Py_ssize_t
) -> cython.bint:
    """Whether every estimate is certain."""
    biases, factors, nudges = stage._biases + channel, stage._factors + channel, stage._nudges + channel
    low: cython.float = stage._low
    high: cython.float = stage._high
    # Counting from `low` keeps every value positive, so that a cast rounds down.
    under: cython.float = 0.5 - low - stage._error
    over: cython.float = 0.5 - low + stage._error
    base: cython.uchar = stage._low + stage._zero
    doubt: cython.int = 0
    i: cython.Py_ssize_t
    for i in range(count):
        y: cython.float = (cython.cast(cython.float, sums[i]) + biases[i]) * factors[i]
        y = y if y > low else low
        y = y if y < high else high
        nudge: cython.float = nudges[i]
        y += -nudge if y < 0 else nudge
        steps: cython.int = cython.cast(cython.int, y + under)
        doubt |= steps ^ cython.cast(cython.int, y + over)
        stored[i] = cython.cast(cython.uchar, steps) + base
    return doubt == 0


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
    last = cython.declare("Channel*", stage._channels + (stage._count - 1))
    scale = cython.declare("Channel*", stage._channels + channel)
    i: cython.Py_ssize_t
    for i in range(count):
        value: cython.longlong = cython.cast(cython.longlong, sums[i]) + scale.bias
        if (value < scale.reach) & (value > -scale.reach):
            value *= scale.multiplier
            value = (value + scale.addend + ((value >> 63) & (scale.negative_addend - scale.addend))) >> scale.shift
        else:
            value = _scale_wide(value, scale.multiplier, scale.shift, stage._rounding)
        exact[i] = min(max(value, low), high) + zero
        scale = stage._channels if scale == last else scale + 1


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
