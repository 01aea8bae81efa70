"""Turns the Copies that are left into kernels."""

import math
from typing import Final

from carina.kernels.ir import Kernel, Strided
from carina.lowering.builder import KernelBuilder
from carina.lowering.steps import Copy, Step
from carina.lowering.strided import Run, from_runs, make_view, sliced
from carina.lowering.tiling import Nest, joint_runs, tile_elements, turned_forward
from carina.lowering.transposing import Form, selections
from carina.numerics.types import INT16, value_range
from carina.program.arithmetic import Activation, Arithmetic, Operation, Upscale
from carina.program.commands import BRICK_CHANNELS

_FEW_ELEMENTS: Final = 64  # Quick to copy even one by one.
_FEW_REPEATS: Final = 4
_WIDE_RUN_BYTES: Final = 16


def kernels_of(copy: Copy, builder: KernelBuilder, gaps_are_written: bool) -> list[Kernel]:
    """With `gaps_are_written`, a kernel may also read bytes that lie between the source's elements."""
    return [kernel for form in _quickest(copy, builder, gaps_are_written) for kernel in form.kernels()]


def _quickest(copy: Copy, builder: KernelBuilder, gaps_are_written: bool) -> list[Form]:
    copy = _simplified(copy)
    source, native = copy.source, builder.capabilities.native
    if native:
        from carina.lowering.native import moves, resizing  # Most compiles have no use for them.

        if 0 not in source.strides and min(copy.target.strides, default=0) < 0:
            steps = moves.reversal(copy, builder)
            return (
                [steps] if isinstance(steps, Form) else [x for step in steps for x in _quickest(step, builder, False)]
            )
    forms = _repeating(copy, builder, gaps_are_written) if 0 in source.strides else _plain(copy, builder)
    if native and 0 in source.strides:
        resized = None if copy.arithmetic else resizing.repetition(copy, builder)
        forms = min([[resized], forms], key=lambda forms: _cycles(forms, builder)) if resized else forms
    elif native:
        forms = min(
            [forms, *moves.transpositions(copy, builder), *moves.word_copies(copy, builder)],
            key=lambda forms: _cycles(forms, builder),
        )
    if native and min(copy.target.strides, default=0) < 0:
        return forms
    item = source.dtype.itemsize
    adjacent = source.shape and source.strides[-1] == item and copy.target.strides[-1] == copy.target.dtype.itemsize
    if math.prod(source.shape) > _FEW_ELEMENTS and not (adjacent and source.shape[-1] * item >= _WIDE_RUN_BYTES):
        forms = min([forms, *selections(copy, builder, gaps_are_written)], key=lambda forms: _cycles(forms, builder))
    return forms


def is_avoidable(builder: KernelBuilder, source: Strided) -> bool:
    """Whether a plain copy of it is likely to vanish, as its producers can write elsewhere."""
    whole = math.prod(source.shape) * source.dtype.itemsize == source.buffer.size_bytes
    return whole and source.buffer.data is None and source.buffer not in builder.estimator.in_arena


def estimated_cycles(builder: KernelBuilder, steps: list[Step], hopeful: bool = True) -> float:
    """With `hopeful`, copies that clean-ups are likely to remove cost nothing."""
    copies = [step for step in steps if isinstance(step, Copy)]
    made = [copy for copy in copies if copy.arithmetic or not (hopeful and is_avoidable(builder, copy.source))]
    return builder.estimator.total_cycles(steps) + sum(
        _cycles(_quickest(copy, builder, False), builder) for copy in made
    )


def _cycles(forms: list[Form], builder: KernelBuilder) -> float:
    return sum(builder.estimator.cycles(form.kernel, form.nest.kernels) for form in forms)


def _simplified(copy: Copy) -> Copy:
    """With as few axes as can be, in the target's memory order, and a source that runs forward."""
    target, source = copy.target, copy.source
    if copy.arithmetic is None and source.dtype.char not in "bBh":
        halves = source.dtype.itemsize // 2
        source, target = (Strided(x.buffer, (*x.shape, halves), INT16, x.offset, (*x.strides, 2)) for x in copy[:2])
    elif copy.arithmetic is None:
        source = source._replace(dtype=target.dtype)
    target, source = turned_forward((target, source))
    runs = joint_runs((target, source), len(target.shape))
    source = from_runs(source, [(size, stride) for size, _, stride in runs])
    return Copy(source, from_runs(target, [run[:2] for run in runs]), *copy[2:])


def _plain(copy: Copy, builder: KernelBuilder) -> list[Form]:
    """A 1x1 pool. A maximum is twice as quick as a sum, and enough if nothing is scaled."""
    arithmetic = copy.arithmetic or Arithmetic(*value_range(copy.target.dtype))
    unscaled = (arithmetic.multiplier, arithmetic.shift) == (1, 0)
    keeps = unscaled and copy.source.dtype == copy.target.dtype and arithmetic.activation is Activation.NONE
    operation = Operation.MAX_POOL if keeps else Operation.SUM_POOL

    def tiled(shallow: bool) -> list[Form]:
        return [
            Form(Kernel(operation, nest.views[1], nest.views[0], arithmetic, copy.origin, table=copy.table), nest)
            for nest in tile_elements((copy.target, copy.source), builder.capabilities, shallow)
        ]

    forms = tiled(False)
    if forms[0].kernel.output.shape[2] > BRICK_CHANNELS and copy.target.buffer in builder.estimator.in_arena:
        return min(forms, tiled(True), key=lambda forms: _cycles(forms, builder))
    return forms


def _repeating(copy: Copy, builder: KernelBuilder, gaps_are_written: bool) -> list[Form]:
    """No input stride may be 0, so repeats come from upscaling, from a few copies, or from doubling what is done."""
    source, target = copy.source, copy.target
    native = builder.capabilities.native
    if not native and (form := _upscaled(copy, builder)) is not None:
        return [form]
    axis = source.strides.index(0)
    size = source.shape[axis]
    first = Copy(sliced(source, axis, range(1)), sliced(target, axis, range(1)), *copy[2:])
    forms = _quickest(first, builder, gaps_are_written)
    if size <= _FEW_REPEATS and source.strides.count(0) == 1 and not (native and min(target.strides) < 0):
        again = size, target.strides[axis], 0
        return [Form(kernel, Nest(nest.views, [again, *nest.loops])) for kernel, nest in forms]
    done = 1
    while done < size:
        count = min(done, size - done)
        parts = sliced(target, axis, range(count)), sliced(target, axis, range(done, done + count))
        forms += _quickest(Copy(*parts, copy.origin), builder, False)
        done += count
    return forms


def _upscaled(copy: Copy, builder: KernelBuilder) -> Form | None:
    """Nearest resizing by even factors: the NPU doubles both axes, and each kernel writes one phase of the rest."""
    source, target = copy.source, copy.target
    runs: list[Run] = list(zip(source.shape, target.strides, source.strides))
    channels = runs.pop()[0] if runs[-1][1:] == (target.dtype.itemsize, source.dtype.itemsize) else 1
    if [bool(run[2]) for run in runs[-4:]] != [True, False, True, False] or any(not run[2] for run in runs[:-4]):
        return None
    *loops, rows, row_repeats, columns, column_repeats = runs
    steps = []
    for outer, (repeats, stride, _) in ((rows, row_repeats), (columns, column_repeats)):
        if repeats % 2 or repeats > 2 * _FEW_REPEATS or outer[1] != repeats * stride:
            return None
        steps.append(repeats // 2 * stride)
        loops.append((repeats // 2, stride, 0))
    if max(2 * rows[0], 2 * columns[0], channels) > builder.capabilities.most_side:
        return None
    output = make_view(target, 2 * rows[0], 2 * columns[0], channels, *steps)
    view = make_view(source, rows[0], columns[0], channels, rows[2], columns[2])
    arithmetic = copy.arithmetic or Arithmetic(*value_range(target.dtype))
    kernel = Kernel(
        Operation.SUM_POOL, view, output, arithmetic, copy.origin, upscale=Upscale.NEAREST, table=copy.table
    )
    return Form(kernel, Nest((output, view), loops))
