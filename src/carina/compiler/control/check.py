"""Checks each callee alone, and then the spliced stream.

Made-up inputs may never reach a branch or leave a loop. So the check steers the source and the stream down the same
paths, and compares the conditions that they find on the way.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Final

from carina.compiler.check import Checker, check, refusals_as_bugs, with_indices_in_range
from carina.compiler.compilation import Levels
from carina.compiler.control.callees import Callees
from carina.errors import InternalError
from carina.graph.control import Flow
from carina.graph.evaluate import Evaluator
from carina.graph.ir import ControlFlow, Foreign, Graph, Origin
from carina.numerics.types import Array
from carina.targets.family import Npu

_MOST_RUNS: Final = 64  # Enough to reach every branch of 6 levels, which is as deep as TOSA's level 8K nests.


def check_spliced(callees: Callees, spliced: Levels, constants: bytes, npu: Npu, separate_io: bool) -> int:
    """Gives the number of tensors that were compared. Any difference is our bug."""
    compared = sum(
        check(levels, constants, npu, separate_io or graph is not callees.main)
        for graph, levels in callees.levels.items()
    )
    with refusals_as_bugs():
        _SteeredChecker(spliced, constants, npu, separate_io).cover(len(callees.levels) - 1)
    return compared


class _Steering(Flow):
    """Takes each branch in turn, and goes round each loop a second time once in a run."""

    def __init__(self) -> None:
        super().__init__()
        self.path: list[tuple[Origin, bool, bool]] = []  # At each branch: the condition, and what was done.
        self.repeated: set[ControlFlow] = set()
        self.entered: set[Graph] = set()
        self._visits = Counter[ControlFlow]()

    def evaluator(self, callee: Graph) -> Evaluator:
        self.entered.add(callee)
        return Evaluator(with_indices_in_range(callee))

    def decide(self, node: ControlFlow, turn: int, condition: bool) -> bool:
        if turn:
            decision = node not in self.repeated
            self.repeated.add(node)
        elif node.always_enters:
            return True
        else:
            self._visits[node] += 1
            decision = self._visits[node] % 2 == 1
        self.path.append((node.origin, condition, decision))
        return decision


class _SteeredChecker(Checker):
    def __init__(self, levels: Levels, constants: bytes, npu: Npu, separate_io: bool) -> None:
        super().__init__(levels, constants, npu, separate_io)
        self._steering, self._followed = _Steering(), 0

    def cover(self, callee_count: int) -> None:
        steering = self._steering
        for seed in range(_MOST_RUNS):
            steering.path, steering.repeated, self._followed = [], set(), 0
            self.run("random", seed)
            if self._followed < len(steering.path):
                raise InternalError(f"the compiled stream does not branch at {steering.path[self._followed][0]}")
            if seed and len(steering.entered) == callee_count:
                return

    def host(self, node: Foreign, inputs: list[Array], kind: str, seed: int) -> Sequence[Array]:
        return self._steering(node, inputs)

    def steer(self, flag: bool) -> bool:
        if self._followed == len(self._steering.path):
            raise InternalError("the compiled stream branches more often than its source")
        origin, condition, decision = self._steering.path[self._followed]
        if flag != condition:
            raise InternalError(f"the compiled model differs from its source in the condition of {origin}")
        self._followed += 1
        return decision
