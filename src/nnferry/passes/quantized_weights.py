"""Rules that rearrange compressed weights as integers, so that they are never expanded to float."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Final

import numpy as np

from nnferry.ir import Array, Builder, Graph, Node, Quantization, Value, constant
from nnferry.ops import RESHAPES, WEIGHTED
from nnferry.ops.quantization import real_weights, spread, stored_form
from nnferry.passes.rewrite import Rules, reapply

RULES = Rules()

_REARRANGING: Final = (*RESHAPES, "transpose", "slice", "gather", "pad")
_SMALL_ELEMENTS = 2048


def _compressed(node: Node) -> Node | None:
    inner = node.input(0).made_by("dequantize")
    return inner if inner is not None and inner.input(0).is_constant else None


@RULES.on("transpose")
def transpose_stored_weights(b: Builder, node: Node) -> Value | None:
    if (inner := _compressed(node)) is None:
        return None
    perm = node.attrs["perm"]
    return b.dequantize(b.transpose(inner.input(0), perm=perm), params=transposed_params(inner.attrs["params"], perm))


def transposed_params(params: Quantization | None, perm: Sequence[int]) -> Quantization | None:
    if params is None or params.axis is None:
        return params
    params = params._replace(axis=list(perm).index(params.axis))
    return _changed(params, lambda values: values.transpose(perm)) if params.block_size else params


def _changed(params: Quantization, change: Callable[[Array], Array]) -> Quantization:
    return params._replace(scale=change(params.scale), zero_point=change(params.zero_point))


@RULES.on(*RESHAPES)
def reshape_stored_weights(b: Builder, node: Node) -> Value | None:
    if (inner := _compressed(node)) is None or not node.output.type.is_static:
        return None
    params = inner.attrs["params"]
    old = inner.output.type.static_shape
    new = node.output.type.static_shape
    if params is not None and params.axis is not None:
        place = (math.prod(old[: params.axis]), old[params.axis])
        axis = next((axis for axis, size in enumerate(new) if (math.prod(new[:axis]), size) == place), None)
        if axis is None:
            return None
        if params.block_size:
            shape = (*new[:axis], -1, *new[axis + 1 :])
            params = _changed(params, lambda values: values.reshape(shape))
        params = params._replace(axis=axis)
    return b.dequantize(b.reshape(inner.input(0), new), params=params)


@RULES.on("slice")
def slice_stored_weights(b: Builder, node: Node) -> Value | None:
    if (inner := _compressed(node)) is None or not all(bound.is_constant for bound in node.operands[1:]):
        return None
    params = inner.attrs["params"]
    starts = node.input(1)
    ends = node.input(2)
    axes = node.attrs["axes"]
    if params is not None and params.axis is not None:
        if params.block_size and params.axis in axes:
            return None
        parts = dict(zip(axes, map(slice, starts.elements(), ends.elements(), node.attrs["steps"]), strict=True))
        scale_axes = range(node.output.rank) if params.block_size else [params.axis]
        index = [parts.get(axis, slice(None)) for axis in scale_axes]
        params = _changed(params, lambda values: values[tuple(index)])
    return b.dequantize(b.slice(inner.input(0), starts, ends, **node.attrs), params=params)


@RULES.on("split")
def split_stored_weights(b: Builder, node: Node) -> list[Value] | None:
    if _compressed(node) is None:
        return None
    cuts = itertools.pairwise([0, *itertools.accumulate(node.attrs["sizes"])])
    return [b.slice(node.input(0), [start], [end], axes=[node.attrs["axis"]], steps=[1]) for start, end in cuts]


@RULES.on("gather")
def gather_stored_weights(b: Builder, node: Node) -> Value | None:
    indices = node.input(1)
    axis = node.attrs["axis"]
    if (inner := _compressed(node)) is None or not indices.is_constant or indices.rank != 1:
        return None
    params = inner.attrs["params"]
    data = b.gather(inner.input(0), indices, axis=axis)
    if not data.is_constant or (params is not None and params.block_size and params.axis == axis):
        return None
    if params is not None and (params.block_size or params.axis == axis):
        along = axis if params.block_size else 0
        params = _changed(params, lambda values: values.take(indices.array(), along))
    return b.dequantize(data, params=params)


@RULES.on("quantize")
def drop_quantize_round_trip(b: Builder, node: Node) -> Value | None:
    inner = node.input(0).made_by("dequantize")
    is_undone = inner and inner.attrs["params"] == node.attrs["params"] and inner.input(0).dtype == node.output.dtype
    return inner.input(0) if inner and is_undone and node.attrs["params"].bits is None else None


# For targets whose kernels need to see that their weights are stored.
LOWERING = Rules(RULES)


@LOWERING.on("if", "while")
def copy_dequantize_into_subgraphs(b: Builder, node: Node) -> None:
    """A subgraph gets its own copy of the op; what it captured is then unused, and `simplify` drops it."""
    first = len(node.outputs) if node.op == "while" else 0
    for position, value in enumerate(node.inputs[1 + first :], first):
        if (stored := stored_form(value)) is not None:
            for graph in node.subgraphs:
                if graph.inputs[position].uses:
                    inside = Builder(graph, graph.sink.next, source=node.source)
                    graph.inputs[position].replace_uses_with(inside.dequantize(stored[0], params=stored[1]))


@LOWERING.on(*WEIGHTED)
def store_rearranged_weights(b: Builder, node: Node) -> list[Value] | None:
    """A rewrite may pad and shuffle weights in steps that no scales can follow, though they fit the last one again."""
    source = node.input(1)
    moves = list[Node]()
    while (move := source.made_by(*_REARRANGING)) and all(item.is_constant for item in move.operands[1:]):
        source = move.input(0)
        moves = [move, *moves]
    if not moves or (stored := stored_form(source)) is None or any(map(_pads_with_more_than_zeros, moves)):
        return None
    data, params = stored
    if params is not None and (params.block_size or params.zero_point.any()):
        return None
    if params is not None and params.axis is not None:
        scales = np.broadcast_to(spread(params, params.scale, data.shape), data.type.static_shape)
        rows = _replayed(moves, constant(scales)).array().reshape(node.input(1).type.static_shape[0], -1)
        scale = rows.max(axis=1)
        if not ((rows == scale[:, None]) | (rows == 0)).all():
            return None
        params = params._replace(
            scale=np.where(scale > 0, scale, 1), zero_point=np.zeros(len(rows), data.dtype), axis=0
        )
    return reapply(b, node, node.input(0), b.dequantize(_replayed(moves, data), params=params), node.optional_input(2))


def _pads_with_more_than_zeros(move: Node) -> bool:
    return move.op == "pad" and move.optional_input(2) is not None and move.input(2).scalar() != 0


def _replayed(moves: Sequence[Node], x: Value) -> Value:
    folder = Builder(Graph(), eager=True)
    for move in moves:
        others = [move.input(1)] if move.op == "pad" else move.operands[1:]  # a pad's zero has the floats' type
        (x,) = reapply(folder, move, x, *others)
    return x


def is_incidental(value: Value) -> bool:
    """Whether a stored value is a bias or the like, which is too small to be worth keeping compressed."""
    is_weight = any(position == 1 and user.op in WEIGHTED for user, position in value.uses)
    return not is_weight and (value.rank < 2 or math.prod(value.type.static_shape) <= _SMALL_ELEMENTS)


def expanded(value: Value) -> Value:
    """A stored value as a plain float constant."""
    stored = stored_form(value)
    return constant(real_weights(value), name=value.name or (stored[0].name if stored else None))
