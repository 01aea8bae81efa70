"""Kernels as text: one line for each step."""

from carina.graph.printer import format_field
from carina.kernels.ir import Buffer, HostCall, Kernel, Kernels, View
from carina.numerics.window import POINT
from carina.program.arithmetic import Arithmetic, Upscale


def format_kernels(kernels: Kernels, origins: bool = True) -> str:
    """Buffers are numbered as they appear, and show their shape the first time. Constants start with #."""
    numbers: dict[Buffer, int] = {}

    def name(buffer: Buffer) -> str:
        shape = "" if buffer in numbers else f":{buffer.dtype}{_sizes(buffer.shape)}"
        return f"{'%' if buffer.data is None else '#'}{numbers.setdefault(buffer, len(numbers))}{shape}"

    def names(buffers: tuple[Buffer, ...]) -> str:
        return ", ".join(map(name, buffers))

    def viewed(view: View) -> str:
        if view == View.whole(view.buffer):
            return name(view.buffer)
        dtype = "" if view.dtype == view.buffer.dtype else view.dtype
        return (
            f"{name(view.buffer)}({dtype}{_sizes(view.shape)} +{view.offset} /{view.row_stride},{view.column_stride})"
        )

    lines = [f"kernels({names(kernels.inputs)}) {{"]
    lines += [f"  {name(state.buffer)} = state initial={state.initial}" for state in kernels.states]
    for step in kernels.steps:
        if isinstance(step, HostCall):
            origin, text = step.node.origin, f"{names(step.outputs)} = host {names(step.inputs)}"
        else:
            arguments = ", ".join([*map(viewed, filter(None, (step.input, step.input2))), *_attributes(step)])
            for link in step.followers:
                operands = [str(link.input_type), *map(viewed, filter(None, [link.input2])), *_fields(link.arithmetic)]
                arguments += f" then {format_field(link.operation)} {', '.join(operands)}"
            origin, text = step.origin, f"{viewed(step.output)} = {format_field(step.operation)} {arguments}"
        lines.append(f"  {text}  // {origin}" if origins else f"  {text}")
    return "\n".join([*lines, f"  return {names(kernels.outputs)}", "}"])


def _attributes(kernel: Kernel) -> list[str]:
    fields: dict[str, object] = {}
    if kernel.window != POINT:
        fields["window"] = kernel.window
    if kernel.upscale is not Upscale.NONE:
        fields["upscale"] = kernel.upscale
    if kernel.weights is not None:
        fields["weights"] = kernel.weights
    fields |= {name: value for name, value in (("move", kernel.move), ("resize", kernel.resize)) if value}
    return [f"{name}={format_field(value)}" for name, value in fields.items()] + _fields(kernel.arithmetic)


def _fields(arithmetic: Arithmetic) -> list[str]:
    defaults = Arithmetic._field_defaults
    return [
        f"{name}={format_field(value)}"
        for name, value in arithmetic._asdict().items()
        if name not in defaults or _differs(value, defaults[name])
    ]


def _differs(value: object, default: object) -> bool:
    return value is not None if default is None else value != default


def _sizes(shape: tuple[int, ...]) -> str:
    return f"[{','.join(map(str, shape))}]"
