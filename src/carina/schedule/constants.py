"""Region 0: encoded weights and scales, tables and constant operands, each stored once."""

import os
from collections.abc import Hashable, Mapping, Sequence
from itertools import starmap
from typing import NamedTuple

from carina.kernels.ir import ChannelScales, Kernel
from carina.program.commands import Job
from carina.targets.family import Npu
from carina.weights import fast

ALIGNMENT = 16
_WEIGHTS_WORTH_THREADS = 400_000
_MOST_THREADS = 8
_SEARCHING = 1  # The encoder's effort.


class Pool:
    def __init__(self) -> None:
        self._offsets: dict[tuple[bytes, ...], int] = {}
        self.size_bytes = 0

    def copy(self) -> "Pool":
        other = Pool()
        other._offsets, other.size_bytes = dict(self._offsets), self.size_bytes
        return other

    def add(self, parts: tuple[bytes, ...], alignment: int = ALIGNMENT) -> int:
        """Where the parts lie one after another. Each can then be found alone too."""
        if (offset := self._offsets.get(parts)) is None:
            offset = self._offsets[parts] = self.size_bytes = self.size_bytes + -self.size_bytes % alignment
            for part in parts:
                self._offsets.setdefault((part,), self.size_bytes)
                self.size_bytes += len(part) + -len(part) % ALIGNMENT
        return offset

    def to_bytes(self) -> bytes:
        whole = bytearray(self.size_bytes)
        for parts, offset in self._offsets.items():
            for part in parts:
                whole[offset : offset + len(part)] = part
                offset += len(part)
        return bytes(whole)


class Streams(NamedTuple):
    """What one slice of a kernel reads."""

    scales: tuple[bytes, ...]
    weights: tuple[bytes, ...]
    alignment: int


class Request(NamedTuple):
    kernel: Kernel
    channels: range
    job: Job  # Any job of the slice, with its block.


class Encoder:
    """Encodes slices of kernels, and remembers them for the next plan that cuts a kernel the same way."""

    def __init__(self, npu: Npu) -> None:
        self._npu = npu
        self._weights: dict[Hashable, tuple[bytes, ...]] = {}
        self._scales: dict[Hashable, tuple[bytes, ...]] = {}

    def encode(self, requests: Sequence[Request]) -> list[Streams]:
        keys = [(channels, self._npu.weight_order(job)) for _, channels, job in requests]
        self._encode_weights({(id(request.kernel.weights), key): request for request, key in zip(requests, keys)})
        found = []
        for (kernel, channels, job), key in zip(requests, keys):
            assert kernel.scales is not None
            scales_key = *map(id, kernel.scales), key, job.arithmetic.wide_accumulators
            if scales_key not in self._scales:
                scales = ChannelScales(*(values[channels.start : channels.stop] for values in kernel.scales))
                self._scales[scales_key] = self._npu.encode_scales(job, scales)
            alignment = fast.ALIGNMENT if job.block.fast_weights else ALIGNMENT
            found.append(Streams(self._scales[scales_key], self._weights.get((id(kernel.weights), key), ()), alignment))
        return found

    def _encode_weights(self, requests: Mapping[Hashable, Request]) -> None:
        missing = {
            key: (job, kernel.weights[channels.start : channels.stop], _SEARCHING)
            for key, (kernel, channels, job) in requests.items()
            if kernel.weights is not None and key not in self._weights
        }
        threads = min(os.cpu_count() or 1, _MOST_THREADS)
        if threads == 1 or sum(weights.size for _, weights, _ in missing.values()) < _WEIGHTS_WORTH_THREADS:
            self._weights.update(zip(missing, starmap(self._npu.encode_weights, missing.values())))
            return
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(threads) as pool:
            self._weights.update(zip(missing, pool.map(self._npu.encode_weights, *zip(*missing.values()))))
