import struct

import pytest

from carina.errors import InvalidStream, TooLarge
from carina.formats.payload import STOP, Payload, read_payload, write_payload
from carina.targets.accelerators import ACCELERATORS

U55_128 = ACCELERATORS["ethos-u55-128"]


def test_cop1_has_the_words_that_the_driver_reads():
    words = bytes(4 * 0x12344) + STOP
    header = struct.unpack_from("<8I", write_payload(Payload(U55_128, words)))
    assert header == (0x31504F43, 0x00100001, 0x1807, 0x10066001, 5, 5, 5, 0x23450102)


def test_cop2_has_the_fields_that_the_driver_reads():
    data = write_payload(Payload(U55_128, STOP, "COP2", True, 4096))
    fields = struct.unpack("<4sHHQIII4sHHIIIIQI4s", data)
    assert fields == (b"COP2", 1, 0, 52, 1, 44, 36, b"VEUM", 1, 0, 20, 0x1807, 0x10066001, 2, 4096, 2**32 - 1, STOP)


@pytest.mark.parametrize("accelerator", ACCELERATORS.values(), ids=ACCELERATORS)
@pytest.mark.parametrize("rest", [("COP1",), ("COP2", False, 0), ("COP2", True, 384)])
def test_a_payload_reads_back(accelerator, rest):
    payload = Payload(accelerator, bytes(8) + STOP, *rest)
    assert read_payload(write_payload(payload)) == payload


@pytest.mark.parametrize("cop_format", ["COP1", "COP2"])
def test_every_truncation_is_refused(cop_format):
    data = write_payload(Payload(U55_128, bytes(8) + STOP, cop_format))
    for size in range(len(data)):
        with pytest.raises(InvalidStream):
            read_payload(data[:size])


def test_what_the_driver_refuses_is_refused():
    with pytest.raises(InvalidStream, match="unknown action 0"):
        read_payload(write_payload(Payload(U55_128, STOP)) + bytes(4))
    with pytest.raises(InvalidStream, match="another architecture"):
        read_payload(write_payload(Payload(U55_128._replace(id_word=0x20007000), STOP)))


def test_the_longest_stream_is_16_mib():
    assert len(read_payload(write_payload(Payload(U55_128, bytes(2**24)))).words) == 2**24
    with pytest.raises(TooLarge, match="16,777,216"):
        write_payload(Payload(U55_128, bytes(2**24 + 4)))
