import pytest

import carina
from carina.errors import TooLarge
from carina.targets import emitter
from tests.support.image_networks import image_network


@pytest.mark.parametrize("accelerator", ["ethos-u55-128", "ethos-u85-256"])
def test_a_stream_is_refused_as_it_passes_the_limit(monkeypatch, accelerator):
    monkeypatch.setattr(emitter, "MOST_STREAM_BYTES", 400)
    with pytest.raises(TooLarge, match="passes the NPU's limit of 400 bytes"):
        carina.compile(image_network(1), accelerator)
