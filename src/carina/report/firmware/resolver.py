"""Which of TFLite Micro's kernels a model needs, and what its operator resolver calls them."""

from typing import Final

from carina.formats.tflite import ETHOS_U, Model

_BUILT_IN: Final = """
    ABS ADD ADD_N ARG_MAX ARG_MIN ASSIGN_VARIABLE AVERAGE_POOL_2D BATCH_MATMUL BATCH_TO_SPACE_ND BROADCAST_ARGS
    BROADCAST_TO CALL_ONCE CAST CEIL CONCATENATION CONV_2D COS CUMSUM DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE DIV
    DYNAMIC_UPDATE_SLICE ELU EMBEDDING_LOOKUP EQUAL EXP EXPAND_DIMS FILL FLOOR FLOOR_DIV FLOOR_MOD FULLY_CONNECTED
    GATHER GATHER_ND GREATER GREATER_EQUAL HARD_SWISH IF L2_NORMALIZATION L2_POOL_2D LEAKY_RELU LESS LESS_EQUAL LOG
    LOGICAL_AND LOGICAL_NOT LOGICAL_OR LOGISTIC LOG_SOFTMAX MAXIMUM MAX_POOL_2D MEAN MINIMUM MIRROR_PAD MUL NEG
    NOT_EQUAL PACK PAD PADV2 PRELU QUANTIZE READ_VARIABLE REDUCE_ALL REDUCE_MAX REDUCE_MIN RELU RELU6 RESHAPE
    RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR REVERSE_V2 ROUND RSQRT SELECT_V2 SHAPE SIN SLICE SOFTMAX SPACE_TO_BATCH_ND
    SPACE_TO_DEPTH SPLIT SPLIT_V SQRT SQUARE SQUARED_DIFFERENCE SQUEEZE STRIDED_SLICE SUB SUM SVDF TANH TRANSPOSE
    TRANSPOSE_CONV UNIDIRECTIONAL_SEQUENCE_LSTM UNPACK VAR_HANDLE WHILE ZEROS_LIKE
"""
_SIGNAL: Final = """
    Delay Energy FftAutoScale FilterBank FilterBankLog FilterBankSpectralSubtraction FilterBankSquareRoot Framer Irfft
    OverlapAdd PCAN Rfft Stacker Window
"""
_METHODS: Final = {
    **{kind: "Add" + kind.title().replace("_", "") for kind in _BUILT_IN.split()},
    **{f"Signal{name}": f"Add{name}" for name in _SIGNAL.split()},
    "BATCH_MATMUL": "AddBatchMatMul",
    "CIRCULAR_BUFFER": "AddCircularBuffer",
    "CUMSUM": "AddCumSum",
    "PADV2": "AddPadV2",
    "TFLite_Detection_PostProcess": "AddDetectionPostprocess",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "AddUnidirectionalSequenceLSTM",
    ETHOS_U: "AddEthosU",
}


def _kinds(model: Model) -> list[str]:
    return sorted({operator.kind for subgraph in model.subgraphs for operator in subgraph.operators})


def resolver_methods(model: Model) -> list[str]:
    return [_METHODS[kind] for kind in _kinds(model) if kind in _METHODS]


def missing_kernels(model: Model) -> list[str]:
    return [kind for kind in _kinds(model) if kind not in _METHODS]


def resource_variables(model: Model) -> int:
    operators = [operator for subgraph in model.subgraphs for operator in subgraph.operators]
    handles = [operator.options for operator in operators if operator.kind == "VAR_HANDLE"]
    return len({(getattr(each, "container", ""), getattr(each, "sharedName", "")) for each in handles})
