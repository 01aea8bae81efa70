"""Why a TFLite operator may have no Graph form. These hold for every NPU."""

from typing import Final

from carina.errors import Limit

HOW_TO_QUANTISE: Final = (
    "quantise the model: convert it with optimizations=[tf.lite.Optimize.DEFAULT], a representative_dataset, "
    "and target_spec.supported_ops=[tf.lite.OpsSet.TFLITE_BUILTINS_INT8]"
)

FLOAT: Final = Limit("float", "the NPU computes only with integers", HOW_TO_QUANTISE)
FLOAT_EDGE: Final = Limit(
    "float-edge",
    "only the CPU can convert between floats and integers",
    "at a model's input or output, compile with --integer-io; elsewhere, quantise the float operators beside it",
)
LEFT_FLOAT: Final = Limit(
    "left-in-float",
    "the NPU cannot run an operator that the converter left in floats",
    "build it from operators that the converter can quantise to this type, or do it after the model",
)
FLOAT_INPUT: Final = Limit(
    "float-input",
    "only the CPU can cast a float input",
    'give the input an integer type, such as keras.Input(shape, dtype="int32") for tokens',
)
CUSTOM: Final = Limit("custom", "only builtin operators have a known meaning", "build it from builtin operators")
NO_RULE: Final = Limit(
    "operator", "the operator must be one that the manual lists", "replace it with operators that the manual lists"
)
IGNORED: Final = Limit("ignored", "an operator named by --ignore-ops stays on the CPU", "drop it from --ignore-ops")
CONTROL_FLOW: Final = Limit(
    "control-flow", "only the CPU can branch or loop (the bodies are compiled)", "unroll a loop of fixed length"
)
ELEMENT_TYPE: Final = Limit(
    "element-type", "the types must be among those listed for the operator", "quantise it to int8 or int16"
)
EMPTY: Final = Limit("empty", "a tensor must have at least one element", "remove the operator")
SPARSE: Final = Limit("sparse", "a constant must be stored densely", "convert without EXPERIMENTAL_SPARSITY")
CONSTANT: Final = Limit(
    "constant",
    "weights, biases, axes, shapes and paddings must be constants",
    "freeze the model's variables, and convert it with fixed input shapes",
)
ONE_SCALE: Final = Limit(
    "one-scale",
    "a tensor in arithmetic must have one scale and a zero point within its type; weights may have one per channel",
    "quantise activations per tensor",
)
SCALE_RATIO: Final = Limit(
    "scale-ratio",
    "the ratio of the scales must be one that TFLite's own kernel accepts",
    "calibrate with data that exercises this layer, so that its range does not collapse",
)
FIXED_OUTPUT: Final = Limit(
    "fixed-output",
    "the result must have the scale and zero point that TFLite prescribes for the operator",
    "quantise with TFLite's converter, or follow the operator with a QUANTIZE",
)
ACTIVATION: Final = Limit(
    "fused-activation",
    "a fused activation must be RELU, RELU6 or RELU_N1_TO_1",
    "make the activation an operator of its own",
)
WEIGHT_FORMAT: Final = Limit("weight-format", "weights must not be shuffled", "convert with the default weight format")
SAME_QUANTISATION: Final = Limit(
    "same-quantisation", "int8 parts must have the scale and zero point of the result", "put a QUANTIZE before each"
)
FLOAT_INTERPOLATION: Final = Limit(
    "float-interpolation",
    "uint8 is interpolated in floats, which integers match only for power-of-two steps or small odd factors",
    "quantise to int8",
)
EDGE_READ: Final = Limit(
    "edge-read", "TFLite's rounded step must keep every sample inside the input", "resize in two smaller steps"
)
UNIQUE_INDICES: Final = Limit("unique-indices", "no index may repeat", "sum the repeated updates first")
STATE: Final = Limit(
    "state",
    "a variable must be private to one operator of the first subgraph, or a resource that only that subgraph uses",
    "pass the state in and out as ordinary tensors",
)
INITIAL_VALUE: Final = Limit(
    "initial-value",
    "TFLite Micro can start an arena variable only with one int8 value throughout, or with zeros",
    "initialise the variable with zeros",
)
MOST_LSTM_STEPS: Final = 16_384  # Each takes some 500 bytes of commands, and a stream holds 16 MiB.
LSTM_STEPS: Final = Limit(
    "lstm-steps", f"an LSTM may have at most {MOST_LSTM_STEPS:,} time steps", "feed the sequence in parts"
)
LSTM_FORM: Final = Limit(
    "lstm-form",
    "an LSTM must use tanh, per-tensor weights, and an int16 cell state; "
    "a coupled gate, peepholes, projection and "
    "layer normalisation need int8 and a cell scale of 2^-13 to 2^-9",
    "quantise with TFLite's converter",
)
