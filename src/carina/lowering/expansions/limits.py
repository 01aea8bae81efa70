"""Where an exact expansion does not exist."""

from typing import Final

from carina.errors import Limit

NO_FORM: Final = Limit(
    "no-exact-form",
    "the NPU has no sequence of operations that computes that exactly",
    "move the operator to the start or the end of the model, so that it does not split the NPU's work",
)
INDEXING: Final = Limit(
    "run-time-indices",
    "only an Ethos-U85 can index by values that are computed at run time",
    "use an Ethos-U85, or keep the operator at the start or the end of the model, where it costs least",
)
SUM_RANGE: Final = Limit(
    "sum-range",
    "a sum that takes the NPU several operations must fit in 32 bits, whatever the input",
    "sum fewer values at once, or use 8-bit activations",
)
AVERAGE_SIZE: Final = Limit(
    "average-size",
    "an average that the NPU cannot pool at once needs a 31-bit multiplier that divides every possible sum exactly",
    "average in two steps",
)
WIDE_PRODUCT: Final = Limit(
    "wide-product",
    "a 16-bit matrix product must have a 16-bit result and one scale below 1, with a multiplier of at most 16 bits",
    "use 8-bit activations for this operator",
)
TABLE_SHAPE: Final = Limit(
    "table-shape",
    "a 16-bit function must be linear between 512 evenly spaced inputs, or vary over at most 512 inputs",
    "use 8-bit activations for this operator",
)
