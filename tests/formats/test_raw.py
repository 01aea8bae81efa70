import io
import pickle

import numpy as np
import pytest
from ethosu.vela import vela

import carina
from carina.errors import InvalidModel, Unsupported
from carina.formats.compiled import read_compiled
from tests.support import small_models
from tests.support.oracle import Oracle, assert_equal_outputs


@pytest.fixture(scope="module")
def by_vela(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vela")
    (folder / "m.tflite").write_bytes(small_models.classifier())
    vela.main([str(folder / "m.tflite"), "--output-format=raw", f"--output-dir={folder}"])
    return (folder / "m_vela.npz").read_bytes()


def raw(data, **options):
    return carina.compile(data, output_format="raw", **options).data


def test_the_keys_are_velas_in_order_type_and_shape(by_vela):
    ours, theirs = (np.load(io.BytesIO(data), allow_pickle=True) for data in (raw(small_models.classifier()), by_vela))
    assert list(ours) == [*theirs, "carina_tensors"]
    for key in theirs:
        if theirs[key].size:
            assert (ours[key].dtype.kind, ours[key].shape) == (theirs[key].dtype.kind, theirs[key].shape), key
        if key.startswith(("input", "output")) and not key.endswith("offset"):
            assert repr(ours[key]) == repr(theirs[key])
    assert type(ours["scratch_shape"][0]) is np.int64


@pytest.mark.parametrize("separate", [False, True])
@pytest.mark.parametrize("make", [small_models.classifier, small_models.recurrent])
def test_raw_output_equals_the_oracle(make, separate):
    data, oracle = raw(make(), separate_io_regions=separate), Oracle(make())
    arrays, interpreter = np.load(io.BytesIO(data)), carina.Interpreter(data)
    assert (arrays["input_region"][0], arrays["output_region"][0]) == ((3, 4) if separate else (1, 1))
    assert arrays["cmd_data"].tobytes()[:4] == (b"COP2" if separate else b"COP1")
    for inputs in oracle.samples():
        assert_equal_outputs(interpreter.run(*inputs), oracle.run(inputs))


def test_velas_file_is_read_without_unpickling(by_vela, monkeypatch):
    monkeypatch.delattr(pickle, "load")
    file = read_compiled(by_vela)
    main = file.model.subgraphs[0]
    assert (file.is_raw, file.accelerator.name) == (True, "ethos-u55-256")
    assert main.tensors[main.inputs[0]].shape == (1, 1, 1, 12, 12, 3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"input_shape": np.array([{}])}, "damaged"),
        ({"input_offset": np.array([-1])}, "wrong offset"),
        ({"scratch_shape": None}, "has no 'scratch_shape'"),
        ({"carina_tensors": np.array(b'{"version": 2}')}, "later release"),
    ],
)
def test_a_damaged_file_is_refused(change, message):
    arrays = {**np.load(io.BytesIO(raw(small_models.classifier())), allow_pickle=True), **change}
    buffer = io.BytesIO()
    np.savez(buffer, **{key: value for key, value in arrays.items() if value is not None})
    with pytest.raises(InvalidModel, match=message):
        read_compiled(buffer.getvalue())


def test_a_cpu_operator_is_refused():
    with pytest.raises(Unsupported, match="QUANTIZE"):
        raw(small_models.float_edges())
    assert raw(small_models.float_edges(), integer_io=True)
