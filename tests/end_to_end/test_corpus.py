"""Every third-party and generated model, on every configuration, against the oracle and the referee."""

from collections import Counter

import pytest

from tests.support.compiled import MEMORY_MODES, U55_AND_U65, U85, Case, cpu_operators
from tests.support.shared import model_paths, needs_shared

pytestmark = needs_shared

CORPUS = {path.stem: path for folder in ("real", "made", "single-op") for path in model_paths(folder)}
FLOAT_EDGES = {"QUANTIZE": 1, "DEQUANTIZE": 1}
# The most that may stay on the CPU: floats, custom operators, loop control, and run-time indexing.
ON_THE_CPU = {
    "cnn_floatio_int8": FLOAT_EDGES,
    "face_landmark_192_floatio": {"QUANTIZE": 1, "DEQUANTIZE": 2},
    "gru_while_loop_int8": {"WHILE": 1, "LESS": 1, "ADD": 1, "GATHER": 1},
    "hello_world_float": {"FULLY_CONNECTED": 3},
    "mcunet_vww_80_floatio": FLOAT_EDGES,
    "mnist_lstm_float": {"UNIDIRECTIONAL_SEQUENCE_LSTM": 1, "RESHAPE": 1, "FULLY_CONNECTED": 1, "SOFTMAX": 1},
    "movenet_lightning_192": {"QUANTIZE": 4, "DEQUANTIZE": 1, "CAST": 4, "FLOOR_DIV": 2, "GATHER_ND": 3},
    "selfie_segmenter_256_floatio": FLOAT_EDGES,
    "ssd_mobilenet_v3_320_int8": {"DEQUANTIZE": 2, "TFLite_Detection_PostProcess": 1},
}
QUICK = (
    *("kws_dscnn_int8", "kws_cnn_s_int8", "ad01_autoencoder_int8", "micro_speech_int8", "streaming_wakeword_int8"),
    *("resnet8_cifar_int8", "vww_mobilenet_v1_96_int8", "keyword_scrambled_svdf", "wakeword_okay_nabu_streaming"),
    *("gru_while_loop_int8", "lstm_stacked_int16x8", "superres_x2_int8", "softmax_int16"),
)


def check(name, case, accelerator, memory_mode):
    # Only TFLite Micro's own kernels give its float results to the last bit.
    left = Counter(cpu_operators(case.check(accelerator, memory_mode, in_tflm=name.endswith("_float"))))
    assert not left - Counter(ON_THE_CPU.get(name, {}))


@pytest.mark.parametrize("name", QUICK)
def test_a_small_model(name):
    accelerator = U55_AND_U65[QUICK.index(name) % 6]
    check(name, Case(CORPUS[name]), accelerator, "Dedicated_Sram" if "u65" in accelerator else "Shared_Sram")


@pytest.mark.exhaustive
@pytest.mark.parametrize("accelerators", [U55_AND_U65, U85], ids=["u55", "u85"])
@pytest.mark.parametrize("name", CORPUS)
def test_every_configuration(name, accelerators):
    case = Case(CORPUS[name])
    for accelerator in accelerators:
        for memory_mode in MEMORY_MODES:
            try:
                check(name, case, accelerator, memory_mode)
            except Exception as error:
                error.add_note(f"on {accelerator} with {memory_mode}")
                raise
