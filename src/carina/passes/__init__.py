"""Exact rewrites of a Graph. docs/rewrites.md says when each one applies."""

from typing import Final

from carina.graph import ops
from carina.graph.ir import Graph
from carina.passes import movement, padding, pointwise, resizing
from carina.passes.cropping import crop
from carina.passes.editor import Rules, rewrite, with_live_nodes
from carina.passes.pruning import prune_channels
from carina.passes.rescales import fuse_rescales
from carina.passes.shuffles import absorb_shuffles

_MOVE: Final = (movement.drop_idle_move, movement.untangle)
_FUNCTION: Final = (
    pointwise.merge_functions,
    pointwise.hoist_function,
    movement.sink_transposes,
    resizing.hoist_above_repeats,
)
_RULES: Final[Rules] = {
    ops.Reshape: (movement.untangle, movement.drop_idle_move),
    ops.Transpose: _MOVE,
    ops.Take: _MOVE,
    ops.Slice: (*_MOVE, movement.slice_parts, movement.hoist_slice),
    ops.Concat: (movement.drop_idle_move, movement.flatten_concat, movement.sink_transposes),
    ops.Pad: (movement.drop_idle_move,),
    ops.Conv: (
        padding.fold_into_conv,
        movement.absorb_transposes,
        pointwise.absorb_offset,
        resizing.hoist_above_repeats,
    ),
    ops.Pool: (padding.fold_into_pool, pointwise.sink_below_maximum),
    **dict.fromkeys(pointwise.POINTWISE, _FUNCTION),
    ops.Interpolate: (resizing.without_mixing,),
    ops.Binary: (*_FUNCTION, padding.split_at_padding),
    ops.Rescale: (pointwise.fold_clamp, *_FUNCTION),
}


def optimise(graph: Graph) -> Graph:
    """Keeps every Value that a Foreign operation, an output or a state uses."""
    graph = fuse_rescales(graph)
    graph = rewrite(with_live_nodes(graph, graph.nodes), _RULES)
    return absorb_shuffles(prune_channels(crop(graph)))
