"""Chooses whether a group runs from its first row or from its last.

An output can follow its input through the same memory only on the side where the stripes start. If all groups ran
downwards a chain of layers would creep along the memory; by turning round it stays in the space of its largest tensor.
"""

from carina.kernels.ir import Buffer
from carina.schedule.order import reads, writes
from carina.schedule.plan import Group
from carina.schedule.problem import Problem


class Compass:
    """Keeps a rough address for each buffer, as if only one group's input and output had to find room."""

    def __init__(self, problem: Problem, budget_bytes: int) -> None:
        self._problem, self._budget = problem, budget_bytes
        self._addresses = {buffer: budget_bytes - self._size(buffer) for buffer in problem.kernels.inputs}

    def _size(self, buffer: Buffer) -> int:
        problem = self._problem
        return problem.sizes[problem.numbers[buffer]] * (problem.places[buffer].region == problem.sram)

    def goes_up(self, group: Group) -> bool:
        """Whether the output should lie above the input, so that the last rows come first. Call it in order."""
        lives, steps = self._problem.lives, self._problem.order[group.first : group.last + 1]
        read = (buffer for step in steps for buffer in reads(step) if buffer in self._addresses)
        source = max((buffer for buffer in read if lives[buffer][1] <= group.last), key=self._size, default=None)
        made = [
            buffer
            for step in steps
            for buffer in writes(step)
            if lives[buffer][0] >= group.first and lives[buffer][1] > group.last
        ]
        if not made:
            return False
        if source is None:
            self._addresses.update(dict.fromkeys(made, 0))
            return False
        if not group.rate and (replaced := self._problem.replaced[group.first]) is not None:
            self._addresses[made[0]] = self._addresses.get(replaced, 0)
            return False

        lead = max(map(self._size, made)) - group.reused_bytes  # How far the output must reach past the input.
        rest = max(0, self._budget - group.spare_bytes - self._size(source) - lead)  # Rings, constants and so on.
        below = self._addresses[source]
        above = self._budget - below - self._size(source)

        def shortfall(ahead: int, behind: int) -> tuple[int, int]:
            return max(0, min(max(lead - ahead, rest - behind), lead + rest - ahead)), -ahead

        upwards = shortfall(above, below) < shortfall(below, above)
        ahead, behind = (above, below) if upwards else (below, above)
        from_end = 0 if behind >= rest else max(0, min(rest, ahead - lead))
        for buffer in made:
            self._addresses[buffer] = self._budget - from_end - self._size(buffer) if upwards else from_end
        return upwards

    def high(self) -> list[Buffer]:
        return [buffer for buffer, at in self._addresses.items() if 2 * at + self._size(buffer) > self._budget]
