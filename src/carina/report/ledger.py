"""Plays a model's steps in order, and charges time and traffic to the operators that cause them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from carina.errors import Refusal
from carina.formats.tflite import Subgraph
from carina.graph.ir import Origin
from carina.numerics.types import Shape, ceil_div
from carina.program.arithmetic import Operation
from carina.program.commands import CONSTANTS, TABLES, Job, Stream, Transfer
from carina.program.cost import Cost
from carina.report.cpu_cost import cpu_cycles, cpu_macs
from carina.report.model import Activity, MemoryUse, OperatorReport
from carina.simulator.timeline import play
from carina.targets.family import Target


@dataclass(slots=True, eq=False)
class Account:
    index: int
    origin: Origin
    shape: Shape = ()
    on_npu: bool = True
    refusal: Refusal | None = None
    cycles: float = 0
    busy_cycles: float = 0
    macs: int = 0
    jobs: int = 0
    sram_bytes: int = 0
    weight_bytes: int = 0
    port_cycles: list[float] = field(default_factory=lambda: [0.0, 0.0])
    cycles_by_bound: dict[str, float] = field(default_factory=dict)


def job_macs(job: Job) -> int:
    taps = job.window.rows.taps * job.window.columns.taps
    if job.operation is Operation.CONV:
        return math.prod(job.output.shape) * taps * job.input.shape[2]
    return math.prod(job.output.shape) * taps if job.operation is Operation.DEPTHWISE else 0


class Ledger:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.accounts: dict[tuple[int, int], Account] = {}
        self.timeline: list[Activity] = []
        self.steps: list[tuple[Activity, Account]] = []  # Jobs and CPU operators.
        self.npu_cycles = 0.0
        self.cpu_cycles = 0
        self.branches = 0
        self.read_bytes, self.written_bytes = [0, 0], [0, 0]
        self.weight_read_bytes, self.weight_written_bytes = [0, 0], [0, 0]

    def account(self, origin: Origin) -> Account:
        key = origin.subgraph, origin.position
        if (account := self.accounts.get(key)) is None:
            account = self.accounts[key] = Account(len(self.accounts), origin)
        return account

    def run_on_cpu(self, account: Account, subgraph: Subgraph) -> None:
        operator = subgraph.operators[account.origin.position]
        start = round(self.npu_cycles) + self.cpu_cycles
        cycles = cpu_cycles(operator, subgraph)
        account.on_npu, account.macs = False, cpu_macs(operator, subgraph)
        account.cycles += cycles
        self.cpu_cycles += cycles
        self.timeline.append(Activity("cpu", start, start + cycles, account.index, operator.kind))
        self.steps.append((self.timeline[-1], account))

    def run_on_npu(self, stream: Stream, accounts: Sequence[Account | None]) -> None:
        """Each job is charged from the end of the one before, so the operators' cycles add up to the stream's."""
        played = play(stream, self.target)
        now = self.npu_cycles + self.cpu_cycles
        charged, last = 0.0, None
        for command, (start, end, cost), account in zip(stream.commands, played.entries, accounts):
            if cost is None or account is None:
                continue
            last = account
            account.port_cycles[0] += cost.ports[0]
            account.port_cycles[1] += cost.ports[1]
            begins, ends = round(now + start), round(now + end)
            if isinstance(command, Transfer):
                self.timeline.append(Activity("dma", begins, ends, account.index, self._transfer(command)))
            elif isinstance(command, Job):
                bound = cost.bound
                self.timeline.append(Activity("npu", begins, ends, account.index, command.operation.name, bound))
                self.steps.append((self.timeline[-1], account))
                by_bound = account.cycles_by_bound
                by_bound[bound] = by_bound.get(bound, 0) + cost.compute
                by_bound["memory"] = by_bound.get("memory", 0) + max(0, end - charged - cost.compute)
                account.cycles += end - charged
                account.busy_cycles += cost.compute
                account.jobs += 1
                charged = end
                self._read_weights(command, cost)
        if last is not None:
            last.cycles += played.cycles - charged
        self.npu_cycles += played.cycles
        self.branches += len(stream.branches)
        for port in (0, 1):
            self.read_bytes[port] += played.read_bytes[port]
            self.written_bytes[port] += played.written_bytes[port]

    def _transfer(self, transfer: Transfer) -> str:
        if transfer.target.region == TABLES:
            return "table"
        if transfer.source.region != CONSTANTS:
            return "feature map"
        system = self.target.system
        self.weight_read_bytes[system.constants.port] += transfer.source.size_bytes
        self.weight_written_bytes[system.memory(transfer.target.region).port] += transfer.source.size_bytes
        return "weights"

    def _read_weights(self, job: Job, cost: Cost) -> None:
        if job.weights:
            passes = max(1, cost.blocks // ceil_div(job.output.shape[2], job.block.channels))
            port = self.target.system.memory(job.weights[0].region).port
            size_bytes = sum(span.size_bytes for span in job.weights)
            self.weight_read_bytes[port] += min(passes * size_bytes, cost.read_bytes[port])

    def operators(self) -> tuple[OperatorReport, ...]:
        peak_macs = self.target.npu.accelerator.macs
        return tuple(
            OperatorReport(
                *account.origin,
                tuple(map(int, account.shape)),
                account.on_npu,
                round(account.cycles),
                int(account.macs),
                min(1, account.macs / (account.cycles * peak_macs)) if account.on_npu and account.cycles else 0,
                max(account.cycles_by_bound, key=account.cycles_by_bound.__getitem__, default=""),
                account.jobs,
                round(account.busy_cycles),
                (round(account.port_cycles[0]), round(account.port_cycles[1])),
                int(account.sram_bytes),
                account.weight_bytes,
                str(account.refusal or ""),
                account.refusal.limit.remedy if account.refusal else "",
            )
            for account in self.accounts.values()
        )

    def memories(self, constant_bytes: int, arena_bytes: int, fast_scratch_bytes: int) -> tuple[MemoryUse, ...]:
        system = self.target.system
        areas = [("constants", system.constants, constant_bytes), ("arena", system.arena, arena_bytes)]
        areas.append(("cache", system.cache, fast_scratch_bytes))
        return tuple(
            MemoryUse(
                memory.kind,
                port,
                tuple(name for name, held_in, _ in areas if held_in == memory),
                memory.bytes_per_cycle,
                memory.read_latency,
                memory.write_latency,
                int(sum(size for _, held_in, size in areas if held_in == memory)),
                round(sum(account.port_cycles[port] for account in self.accounts.values())),
                self.read_bytes[port],
                self.written_bytes[port],
                int(self.weight_read_bytes[port]),
                int(self.weight_written_bytes[port]),
            )
            for port, memory in sorted({memory.port: memory for _, memory, _ in areas}.items())
        )
