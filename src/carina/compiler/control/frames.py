"""Moves a callee's commands to where its caller has put its tensors and its workspace."""

from bisect import bisect_right
from collections.abc import Sequence

from carina.compiler.compilation import Levels
from carina.kernels.ir import Buffer
from carina.program.commands import INPUTS, OUTPUTS, SCRATCH, Command, FeatureMap, Job, Span, Transfer


class Frame:
    """Where the regions of one scheduled Graph really are. Without `inputs` and `outputs`, they are as scheduled."""

    def __init__(
        self,
        levels: Levels,
        separate_io: bool,
        base: int = 0,
        inputs: Sequence[Span] = (),
        outputs: Sequence[Span] = (),
    ) -> None:
        self.levels, self.base = levels, base
        self._regions: dict[Buffer, int] = {}
        self._starts: dict[int, list[int]] = {}
        self._homes: dict[tuple[int, int], Span] = {}
        kernels, addresses = levels.kernels, levels.program.addresses
        sides = (INPUTS, kernels.inputs, inputs), (OUTPUTS, kernels.outputs, outputs)
        for region, buffers, homes in sides if separate_io else ():
            self._regions |= dict.fromkeys(buffers, region)
            if homes:
                self._starts[region] = sorted(addresses[buffer] for buffer in buffers)
                self._homes |= {(region, addresses[buffer]): home for buffer, home in zip(buffers, homes, strict=True)}

    def home(self, buffer: Buffer) -> Span:
        """Of a buffer that is seen outside one segment."""
        address = self.levels.program.addresses[buffer]
        return self._span(Span(self._regions.get(buffer, SCRATCH), address, buffer.size_bytes))

    def moved(self, command: Command) -> Command:
        if isinstance(command, Job):
            return command._replace(
                input=self._map(command.input),
                input2=command.input2 and self._map(command.input2),
                output=self._map(command.output),
                weights=tuple(map(self._span, command.weights)),
                scales=tuple(map(self._span, command.scales)),
                followers=tuple(
                    each._replace(input2=each.input2 and self._map(each.input2)) for each in command.followers
                ),
            )
        if isinstance(command, Transfer):
            source, target, pattern = command
            if pattern and (indices := pattern.indices):
                pattern = pattern._replace(indices=indices._replace(span=self._span(indices.span)))
            return Transfer(self._span(source), self._span(target), pattern)
        return command

    def _place(self, region: int, address: int) -> tuple[int, int]:
        if (starts := self._starts.get(region)) is None:
            return region, address + self.base * (region == SCRATCH)
        start = starts[bisect_right(starts, address) - 1]
        home = self._homes[region, start]
        return home.region, home.start + address - start

    def _span(self, span: Span) -> Span:
        return Span(*self._place(span.region, span.start), span.size_bytes)

    def _map(self, source: FeatureMap) -> FeatureMap:
        region, address = self._place(source.region, source.address)
        if tiles := source.tiles:
            first, second, third = (each + address - source.address for each in tiles[3:])
            tiles = tiles._replace(address1=first, address2=second, address3=third)
        return source._replace(region=region, address=address, tiles=tiles)
