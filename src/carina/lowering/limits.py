"""What no arrangement of kernels can get around."""

from typing import Final

from carina.errors import Limit

MOST_KERNELS: Final = 16384

TYPE: Final = Limit(
    "element-type",
    "the NPU multiplies 8- and 16-bit integers, and does other arithmetic on up to 32 bits",
    "quantise the model to int8 or int16",
)
WEIGHT_RANGE: Final = Limit(
    "weight-range",
    "a weight, less its zero point, must lie between -255 and 255",
    "quantise the weights to 8 bits",
)
WEIGHT_SUM: Final = Limit(
    "weight-sum",
    "the magnitudes of an output channel's weights must sum to at most 8,323,072",
    "split the layer along its inputs and add the results",
)
BIAS_RANGE: Final = Limit(
    "bias-range",
    "a bias must fit in 40 bits",
    "give the channel's weights a larger scale, or remove the channel if its weights are all but zero",
)
ACCUMULATOR: Final = Limit(
    "accumulator",
    "a sum that is stored or scaled in a second step must fit in 32 bits",
    "rescale the result to 8 or 16 bits, rounding to nearest",
)
SCALE: Final = Limit(
    "scale",
    "a multiplier must fit in 32 bits, and only a result of up to 32 bits can be rounded other than to nearest",
    "check the scales of the operator's tensors",
)
WINDOW: Final = Limit(
    "window",
    "the window is beyond the NPU's largest: 64 rows and 4,096 taps in a convolution, 256 and 65,536 in a pool",
    "use two layers with smaller windows",
)
DEPTH: Final = Limit(
    "depth",
    "a layer may sum over at most 65,536 channels",
    "split the layer along its inputs and add the results",
)
EMPTY: Final = Limit(
    "empty-tensor",
    "the NPU cannot compute on a tensor without elements",
    "remove the operator",
)
KERNEL_COUNT: Final = Limit(
    "operation-count",
    f"one operator may take at most {MOST_KERNELS:,} NPU operations",
    "use a smaller batch, or fewer axes",
)
