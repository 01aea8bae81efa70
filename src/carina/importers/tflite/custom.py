"""What has to be known about custom operators to plan memory around them."""

import struct
from typing import Final

from carina.formats.limits import MOST_TENSOR_BYTES
from carina.importers.tflite.call import Call
from carina.numerics.types import Shape

_DETECTION: Final = "TFLite_Detection_PostProcess"


def result_shapes(call: Call) -> list[Shape]:
    """What the kernel writes, where converters leave that out of the file."""
    if call.operator.kind != _DETECTION or len(call.operator.outputs) != 4:
        return []
    from flatbuffers import flexbuffers  # Few models need it.

    try:
        options = flexbuffers.GetRoot(call.operator.custom_options).AsMap
        count = options["max_detections"].AsInt * options["max_classes_per_detection"].AsInt
    except (IndexError, KeyError, TypeError, ValueError, OverflowError, struct.error):
        raise call.invalid("has options that cannot be read") from None
    if not 0 < 16 * count <= MOST_TENSOR_BYTES:
        raise call.invalid(f"asks for {count:,} detections")
    return [(1, count, 4), (1, count), (1, count), (1,)]
