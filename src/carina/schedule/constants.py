"""Region 0: encoded weights and scales, tables and constant operands, each stored once."""

import os
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from carina.kernels.ir import ChannelScales, Kernel
from carina.program.commands import Job
from carina.targets.family import Npu
from carina.weights import fast

ALIGNMENT = 16
_WEIGHTS_WORTH_THREADS = 200_000


class Pool:
    def __init__(self) -> None:
        self._offsets: dict[bytes, int] = {}
        self.size_bytes = 0

    def copy(self) -> "Pool":
        other = Pool()
        other._offsets, other.size_bytes = dict(self._offsets), self.size_bytes
        return other

    def add(self, data: bytes, alignment: int = ALIGNMENT) -> int:
        if (offset := self._offsets.get(data)) is None:
            self.size_bytes += -self.size_bytes % alignment
            offset = self._offsets[data] = self.size_bytes
            self.size_bytes += len(data) + -len(data) % ALIGNMENT
        return offset

    def to_bytes(self) -> bytes:
        whole = bytearray(self.size_bytes)
        for data, offset in self._offsets.items():
            whole[offset : offset + len(data)] = data
        return bytes(whole)


class Streams(NamedTuple):
    """What one slice of a kernel reads."""

    scales: tuple[bytes, ...]
    weights: tuple[bytes, ...]
    joined: bytes  # In that order, as one transfer moves them.
    alignment: int


class Request(NamedTuple):
    kernel: Kernel
    channels: range
    job: Job  # Any job of the slice, with its block.


class Encoder:
    """Encodes slices of kernels, and remembers them for the next plan that cuts a kernel the same way."""

    def __init__(self, npu: Npu) -> None:
        self._npu = npu
        self.streams: dict[Hashable, Streams] = {}

    def encode(self, requests: Mapping[Hashable, Request]) -> None:
        missing = {key: request for key, request in requests.items() if key not in self.streams}
        weights = sum(
            kernel.weights[0].size * len(channels)
            for kernel, channels, _ in missing.values()
            if kernel.weights is not None
        )
        threads = os.cpu_count() or 1
        if weights < _WEIGHTS_WORTH_THREADS or threads == 1:
            self.streams.update(zip(missing, map(self._encode, missing.values())))
            return
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(min(threads, 8)) as pool:
            self.streams.update(zip(missing, pool.map(self._encode, missing.values())))

    def _encode(self, request: Request) -> Streams:
        kernel, channels, job = request
        assert kernel.scales is not None
        part = slice(channels.start, channels.stop)
        scales = self._npu.encode_scales(job, ChannelScales(*(values[part] for values in kernel.scales)))
        weights = () if kernel.weights is None else self._npu.encode_weights(job, kernel.weights[part], 1)
        alignment = fast.ALIGNMENT if job.block.fast_weights else ALIGNMENT
        return Streams(scales, weights, b"".join((*scales, *weights)), alignment)
