"""Lets two models be compared across a custom operator that only the firmware has."""

import zlib
from typing import Any

from carina.formats.tflite import ETHOS_U
from carina.numerics.types import Array
from carina.runtime.backend import Declined, Node, Runnable
from carina.runtime.samples import sample


class StandIn:
    """Its results are noise that depends on the operator, its options and every byte of its inputs."""

    name = "stand-in"

    def prepare(self, node: Node) -> Runnable | Declined:
        if not node.operator.is_custom or node.kind == ETHOS_U or any(t.dtype.kind not in "biuf" for t in node.outputs):
            return Declined("it is not a custom operator on numbers")

        def run(inputs: list[Any]) -> list[Array]:
            seed = zlib.crc32(node.kind.encode() + node.operator.custom_options)
            for x in inputs:
                seed = seed if x is None else zlib.crc32(x.tobytes(), seed)
            return sample(node.outputs, seed=seed)

        return run
