"""Tells what a file is from its first bytes, so that a wrong one is named for what it is."""

from typing import Final, Literal, TypeAlias

from carina.errors import InvalidModel
from carina.formats.limits import MOST_FILE_BYTES, check_limit

Format: TypeAlias = Literal["tflite", "tosa", "npz"]

_CONVERT: Final = "convert it to a quantised TFLite or TOSA model first"
_UNPACK: Final = "unpack it, and give the .tflite or .tosa file inside"
_DOWNLOAD: Final = "download the raw file, not the page that shows it"
_SIGNATURES: Final = (
    (b"version https://git-lfs", "a Git LFS pointer", "run `git lfs pull` to fetch the model"),
    (b"\x89hdf", "a Keras HDF5 model", _CONVERT),
    (b"\x1f\x8b", "a gzip archive", _UNPACK),
    (b"\x93numpy", "a NumPy array", "give the model first, then its inputs"),
    (b"<", "an HTML or XML page", _DOWNLOAD),
    (b"{", "JSON text", "give the binary model; `flatc --binary` makes one from a JSON dump"),
    (b"module", "MLIR text", "serialise it to a .tosa file first"),
)


def model_format(data: bytes) -> Format:
    check_limit("the file", len(data), "bytes", MOST_FILE_BYTES)
    if data[4:8] == b"TFL3":
        return "tflite"
    if data[4:8] == b"TOSA":
        return "tosa"
    if data[:4] == b"PK\x03\x04" and b"cmd_data.npy" in data[:256] + data[-4096:]:
        return "npz"
    if not data:
        raise InvalidModel("the file is empty", help="copy or download it again")
    what, remedy = _identify(data)
    raise InvalidModel(f"the file is {what}, not a TFLite or TOSA model", help=remedy)


def _identify(data: bytes) -> tuple[str, str]:
    if data[:4] == b"PK\x03\x04":
        directory = data[-65536:]
        if b"model.weights.h5" in directory:
            return "a Keras model", _CONVERT
        if b"data.pkl" in directory:
            return "a PyTorch checkpoint", _CONVERT
        return "a zip archive", _UNPACK
    if data[4:6] == b"ET":
        return "an ExecuTorch program", "give the .tosa file that ExecuTorch's Arm back end writes"
    if len(data) < 8:
        return f"truncated to {len(data)} bytes", "copy or download it again"
    # A protocol buffer that opens with a small version number, then a producer, opset or graph field.
    if data[0] == 0x08 and data[1] < 32 and data[2] in (0x12, 0x1A, 0x22, 0x28, 0x32, 0x3A, 0x42):
        if data[1] == 1:
            return "a TensorFlow SavedModel", _CONVERT
        return "an ONNX model", _CONVERT
    start = data[:256].removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    for signature, what, remedy in _SIGNATURES:
        if start.startswith(signature):
            return what, remedy
    return "of an unknown kind", "a model has the identifier TFL3 or TOSA at its fifth byte"
