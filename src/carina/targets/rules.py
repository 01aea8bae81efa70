"""The rules on addresses and windows that every family has, and the mark of a feature that lacks evidence."""

from collections.abc import Iterator

from carina.numerics.types import DType, value_range
from carina.numerics.window import Window
from carina.program.commands import TABLE_MEMORY_BYTES, TABLES, FeatureMap, Job, Layout, Span, Transfer


class Unproven(str):
    """Among violations: not known to be wrong, but no stream known to run on silicon does it."""

    __slots__ = ()


def alignment_faults(job: Job) -> list[str]:
    faults = [*map_faults("input", job.input), *map_faults("output", job.output)]
    if job.input2:
        faults += map_faults("second input", job.input2)
    for name, spans in (("weight", job.weights), ("scale", job.scales)):
        for span in spans:
            if (span.start | span.size_bytes) & 15:
                faults.append(f"a {name} stream of {span.size_bytes} bytes at {span.start} is not aligned to 16 bytes")
    return faults + table_faults(job.table) if job.table else faults


def map_faults(name: str, feature_map: FeatureMap) -> list[str]:
    _, address, (rows, columns, channels), dtype, layout, row_stride, column_stride, brick_stride, tiles = feature_map
    strides = [row_stride] if rows > 1 else []
    if layout is Layout.NHWC:
        alignment = dtype.itemsize
        if columns > 1:
            strides.append(column_stride)
    else:
        alignment = 16
        if channels > 16:
            strides.append(brick_stride)
    bits = address | tiles.address1 | tiles.address2 | tiles.address3 if tiles else address
    faults: list[str] = []
    for stride in strides:
        bits |= stride
        if stride <= 0 and name != "output":
            faults.append(Unproven(f"the {name} has the stride {stride}"))
    if bits % alignment:
        faults.append(f"an address or a stride of the {name} is not a multiple of {alignment} bytes")
    return faults


def table_faults(table: Span) -> list[str]:
    if table.start % table.size_bytes or not 0 <= table.start <= TABLE_MEMORY_BYTES - table.size_bytes:
        return [f"a table of {table.size_bytes} bytes cannot start at byte {table.start} of table memory"]
    return []


def transfer_faults(transfer: Transfer, always_aligned: bool) -> list[str]:
    source, target = transfer.source, transfer.target
    faults = []
    if transfer.pattern is None and source.size_bytes != target.size_bytes:
        faults.append(f"a transfer reads {source.size_bytes} bytes and writes {target.size_bytes}")
    if target.size_bytes <= 0:
        faults.append("a transfer is empty")
    bits = target.start | target.size_bytes if always_aligned or target.region == TABLES else 0
    if (bits | source.start if always_aligned else bits) & 15:
        faults.append(
            f"a transfer of {source.size_bytes} bytes, {source.start} to {target.start}, is not aligned to 16"
        )
    return faults


def window_faults(window: Window, most_padding_after: int) -> Iterator[str]:
    for name, axis in zip(("rows", "columns"), window):
        if not 1 <= axis.stride <= 3:
            text = f"the window moves by {axis.stride} {name}; the limit is 3"
            yield Unproven(text) if axis.stride == 4 else text
        if axis.dilation not in (1, 2):
            yield f"the window is dilated by {axis.dilation} {name}; the limit is 2"
        if not 0 <= axis.before <= 127 or not 0 <= axis.after <= most_padding_after:
            yield f"padding of {axis.before} and {axis.after} {name} is beyond 127 and {most_padding_after}"
        if max(axis.before, axis.after) >= axis.extent:
            yield Unproven(f"a window lies wholly in the padding of its {name}")


def is_outside(value: int, dtype: DType) -> bool:
    least, greatest = value_range(dtype)
    return not least <= value <= greatest
