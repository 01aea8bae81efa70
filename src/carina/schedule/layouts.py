"""Changes a buffer's layout where the prices of the kernels that touch it show that the usual one loses."""

from collections.abc import Sequence

from carina.kernels.ir import Buffer, Kernel
from carina.program.commands import BRICK_CHANNELS, Layout
from carina.schedule.jobs import Price, Pricer
from carina.schedule.order import Step
from carina.schedule.storage import Freedom
from carina.schedule.views import Place, stripe_axis

_MOST_USERS = 6
_WORTH_PADDING = 0.99  # Bricks with empty lanes must be this much faster.


def refine_layouts(places: dict[Buffer, Place], order: Sequence[Step], free: Freedom, pricer: Pricer) -> None:
    users: dict[Buffer, dict[Kernel, None]] = {}
    for step in order:
        if isinstance(step, Kernel):
            for view in (*step.inputs, step.output):
                if view.buffer.data is None and view.buffer not in free.no_bricks:
                    users.setdefault(view.buffer, {})[step] = None

    def price(kernel: Kernel) -> Price:
        length, geometry = kernel.shape[stripe_axis(kernel)], pricer.geometry(kernel, places)
        return pricer.price(kernel, geometry, places, length, kernel.shape[2], True)

    prices: dict[Kernel, Price] = {}
    for buffer, kernels in users.items():
        place, padded = places[buffer], buffer.shape[2] % BRICK_CHANNELS
        # Whole bricks move in the longest runs there are, and a thin map is better packed.
        if not place.layout or not padded or len(kernels) > _MOST_USERS:
            continue
        before = sum((prices.get(kernel) or prices.setdefault(kernel, price(kernel))).work for kernel in kernels)
        places[buffer] = place._replace(layout=Layout.NHWC)
        packed = {kernel: price(kernel) for kernel in kernels}
        if before < _WORTH_PADDING * sum(each.work for each in packed.values()):
            places[buffer] = place
        else:
            prices.update(packed)
