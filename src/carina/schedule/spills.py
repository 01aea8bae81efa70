"""With a dedicated SRAM, which feature maps to leave in the arena when not all of them fit."""

import numpy as np

from carina.kernels.ir import Buffer
from carina.schedule.order import reads, writes
from carina.schedule.problem import Problem


def spill_order(problem: Problem, budget_bytes: int) -> list[Buffer]:
    """Buffers whose leaving makes every step fit whole. Those that free most for their traffic come first."""
    inside = [number for number, buffer in enumerate(problem.buffers) if problem.places[buffer].region == problem.sram]
    touches = np.zeros(len(problem.buffers))
    for step in problem.order:
        touches[[problem.numbers[buffer] for buffer in (*reads(step), *writes(step)) if buffer.data is None]] += 1
    firsts, lasts = np.array([problem.lives[problem.buffers[number]] for number in inside], np.int64).reshape(-1, 2).T
    sizes = (np.array(problem.sizes, np.int64)[inside] + 15) & -16
    traffic = touches[inside] * (sizes + 1024.0)
    excess = problem.live_bytes - budget_bytes
    left = np.ones(len(inside), np.bool_)
    order = []
    while left.any() and (worst := int(excess.max())) > 0:
        crowded = np.concatenate([[0], (excess > 0).cumsum()])
        worth = np.minimum(sizes, worst) * (crowded[lasts + 1] - crowded[firsts]) / traffic * left
        # Graphs with thousands of crowded steps take several at a time, so long as their lives are apart.
        taken = np.zeros(len(excess), np.bool_)
        for index in np.argsort(-worth, kind="stable")[: 1 + len(inside) // 128].tolist():
            span = slice(firsts[index], lasts[index] + 1)
            if worth[index] > 0 and not taken[span].any():
                taken[span], left[index] = True, False
                excess[span] -= sizes[index]
                order.append(problem.buffers[inside[index]])
    return order
