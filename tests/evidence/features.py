"""What a command asks of the hardware, as short phrases. Sizes, addresses and the values of scales are left out."""

from carina.formats.compiled import read_compiled
from carina.numerics.scaling import Rounding
from carina.numerics.types import value_range
from carina.program.arithmetic import ELEMENTWISE, UNARY, Accumulators, Activation, Operation, Upscale
from carina.program.commands import ACCUMULATORS, CONSTANTS, TABLES, Job, Layout, Transfer
from carina.targets.family import npu_for
from carina.targets.u55.operands import operand_scaling


def family_of(accelerator):
    return "u85" if "u85" in accelerator else "u55"


def features_of_file(data):
    found = set()
    for call in read_compiled(data).calls.values():
        npu = npu_for(call.payload.accelerator)
        family, stream = family_of(npu.accelerator.name), npu.decode(call.payload.words)
        found.update(f"branch, conditional={branch.conditional}" for branch in stream.branches)
        for command in set(stream.commands):
            if isinstance(command, Job):
                found.update(job_features(command, family), _scale_features(command, npu, call.constants))
            elif isinstance(command, Transfer):
                found.update(transfer_features(command))
    return found


def _scale_features(job, npu, constants):
    if job.weights or not job.scales:
        return
    yield f"{job.operation.name}, scales for {len(job.scales)} core(s)"
    if _has_taps(job):
        yield f"{job.operation.name}, per-channel scales and a window"
    streams = [constants[start : start + size] for region, start, size in job.scales if region == CONSTANTS]
    if streams and npu.decode_scales(job, streams).bias.any():
        yield f"{job.operation.name}, bias"


def transfer_features(transfer):
    source, target, pattern = transfer
    yield f"transfer from {'tables' if source.region == TABLES else 'memory'}"
    yield f"transfer to {'tables' if target.region == TABLES else 'memory'}"
    if (source.start | target.start | (pattern.run_bytes if pattern else source.size_bytes)) % 16:
        yield "transfer, unaligned"
    if pattern:
        kind = "plain" if not pattern.indices else "scatter" if pattern.indices.scatter else "gather"
        yield f"transfer, {kind}, {'3D' if pattern.planes > 1 else '1D or 2D'}"


def job_features(job, family):
    name, window = job.operation.name, job.window
    for role, feature_map in (("input", job.input), ("second input", job.input2), ("output", job.output)):
        if feature_map and feature_map.region != ACCUMULATORS:
            yield from _map_features(role, feature_map)
            yield f"{_kind(job.operation)}, {role} in {feature_map.layout.name}"
    for what, present in {
        "strided": max(axis.stride for axis in window) > 1,
        "dilated": max(axis.dilation for axis in window if axis.taps > 1) > 1 if _has_taps(job) else False,
        "padded": window.is_padded,
        "a window over 8": max(axis.extent for axis in window) > 8,
        f"upscaled {job.upscale.name}": job.upscale is not Upscale.NONE,
        "part kernel first": job.block.part_kernel and job.operation is Operation.CONV,
        "sparse weights": job.block.sparse,
        "fast weights": job.block.fast_weights,
        "no output": job.output.region == ACCUMULATORS,
        f"accumulators {job.arithmetic.accumulators.name}": job.arithmetic.accumulators is not Accumulators.RESET,
    }.items():
        if present:
            yield f"{name}, {what}"
    if job.operation not in ELEMENTWISE:
        width = "wide" if job.arithmetic.wide_accumulators else "32-bit"
        yield f"{'convolution' if job.weights else name}, {_bits(job.input.dtype)} input, {width} accumulators"
    if job.move:
        move = f"axes {job.move.axes}" if job.move.reverse is None else f"reverse {job.move.reverse}"
        yield f"{_kind(job.operation)}, {'transposed' if job.move.reverse is None else 'reversed'}"
        yield f"{move} into {job.output.layout.name}"
    if job.followers:
        yield f"chain of {1 + len(job.followers)}"
        yield f"chain starts with {_kind(job.operation)}"
    members = [(job.operation, job.input.dtype, job.arithmetic, job.input2), *(each[:4] for each in job.followers)]
    outputs = [member[1] for member in members[1:]] + [job.output.dtype]
    for number, ((operation, source, arithmetic, second), output) in enumerate(zip(members, outputs)):
        if number:
            yield f"chain link of {_bits(source)}"
        if number or job.output.region != ACCUMULATORS:
            yield from _output_features(operation, arithmetic, source, output, bool(job.scales) and not number, family)
        yield from _input_features(operation, arithmetic, source)
        if operation in ELEMENTWISE and operation not in UNARY:
            first = None if number else job.input
            yield from _operand_features(operation, arithmetic, source, (first, second), job.shape, family)


def _has_taps(job):
    return any(axis.taps > 1 for axis in job.window)


def _kind(operation):
    """Addressing does not depend on the mode of the unit that computes."""
    if operation in ELEMENTWISE:
        return "elementwise"
    return "pool" if operation.name.endswith("_POOL") else "resize" if "RESIZE" in operation.name else operation.name


def _bits(dtype):
    return f"{8 * dtype.itemsize}-bit"


def _map_features(role, feature_map):
    (rows, columns, _), tiles = feature_map.shape, feature_map.tiles
    yield f"{role} of {feature_map.dtype}"
    yield f"{role} of {_bits(feature_map.dtype)} in {feature_map.layout.name}"
    if tiles and tiles.rows0 < rows:
        yield f"{role} wraps down"
    if tiles and tiles.columns0 < columns:
        yield f"{role} wraps across"
    is_plain = feature_map.layout is Layout.NHWC
    for axis, count, stride in (("row", rows, feature_map.row_stride), ("column", columns, feature_map.column_stride)):
        if count > 1 and stride <= 0:
            yield f"{role} has a {'negative' if stride else 'zero'} {axis} stride{'' if is_plain else ' in bricks'}"


def _input_features(operation, arithmetic, source):
    yield f"{operation.name}, {_bits(source)} input"
    if arithmetic.input_zero or arithmetic.input2_zero:
        yield f"{operation.name}, input zero point"
        yield f"{source} input has a zero point"


def _output_features(operation, arithmetic, source, output, per_channel, family):
    name, clip_type = operation.name, arithmetic.index_type or output
    yield f"{_kind(operation) if operation in ELEMENTWISE else name}, {_bits(source)} to {_bits(clip_type)}"
    if per_channel:
        yield f"{name}, per-channel scales"
    elif arithmetic.multiplier != 1 << arithmetic.shift:
        yield f"{name}, scaled"
        if operation in ELEMENTWISE and arithmetic.multiplier != 1:
            mode = "ADD or SUB" if name in ("ADD", "SUB") else name
            yield f"{mode}, multiplier on {'32-bit' if source.itemsize == 4 else 'narrow'} input"
            if family == "u55":
                yield f"elementwise multiplier, {'32-bit' if clip_type.itemsize == 4 else 'narrow'} output"
    if per_channel or arithmetic.multiplier % (1 << arithmetic.shift) or operation is Operation.SHIFT_RIGHT:
        rounding = arithmetic.rounding
        if rounding is Rounding.DOUBLE and not per_channel and arithmetic.shift <= 31 and "SHIFT" not in name:
            rounding = Rounding.NATURAL
        yield f"{name if 'SHIFT' in name else _kind(operation)}, rounding {rounding.name}"
    if arithmetic.output_zero:
        yield f"{clip_type} output has a zero point"
    if arithmetic.wrap and output.itemsize < 4:
        yield f"{_kind(operation)}, narrow output wraps"
    if (arithmetic.low, arithmetic.high) != value_range(clip_type):
        yield f"clamp of {_bits(clip_type)} before {arithmetic.activation.name}"
    if arithmetic.activation is not Activation.NONE:
        yield f"{name if operation not in ELEMENTWISE else _kind(operation)}, {arithmetic.activation.name}"
        yield f"{arithmetic.activation.name} from {clip_type} to {_bits(output)}"


def _operand_features(operation, arithmetic, source, maps, shape, family):
    if arithmetic.scalar is not None:
        yield f"{_bits(source)} scalar as operand {'A' if arithmetic.swap else 'B'}"
    for operand, feature_map in zip("BA" if arithmetic.swap else "AB", maps):
        if feature_map and feature_map.shape != shape:
            yield f"operand {operand} is broadcast"
            axes = "".join(axis for axis, size, whole in zip("HWC", feature_map.shape, shape) if size < whole)
            yield f"broadcast along {axes}"
    scales = arithmetic.a_scale, arithmetic.b_scale
    if all(scale.whole_factor == 1 for scale in scales):
        return
    yield f"{operation.name}, {_bits(source)} operands are scaled"
    if family == "u55":
        scaling = operand_scaling(*scales, source)
        unequal = scaling.scaled == "both" and scaling.multiplier != scaling.b_multiplier
        swap = arithmetic.swap and scaling.scaled != "both"  # It cannot matter to two equal factors.
        yield f"{_bits(source)} operand scaling: {scaling.scaled}{', unequal' * unequal}, swap={swap}"
        scales = scaling.scales(source)
    for scale in scales:
        if scale.whole_factor is None and scale.shift > 31:
            yield f"operand rounding {scale.rounding.name}{', lifted' * bool(scale.lift)}"
