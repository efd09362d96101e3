"""Rules that rearrange compressed weights as integers, so that they are never expanded to float."""

from __future__ import annotations

import math
from dataclasses import replace

from nnferry.ir import Builder, Node, Value
from nnferry.passes.rewrite import Rules

RULES = Rules()


def _compressed(node: Node) -> Node | None:
    inner = node.inputs[0].made_by("dequantize")
    return inner if inner is not None and inner.inputs[0].is_constant else None


@RULES.on("transpose")
def transpose_stored(b: Builder, node: Node) -> Value | None:
    if (inner := _compressed(node)) is None:
        return None
    params, perm = inner.attrs["params"], node.attrs["perm"]
    if params is not None and params.axis is not None:
        params = replace(params, axis=perm.index(params.axis))
        if params.block_size:
            params = replace(params, scale=params.scale.transpose(perm), zero_point=params.zero_point.transpose(perm))
    return b.dequantize(b.transpose(inner.inputs[0], perm=perm), params=params)


@RULES.on("reshape", "squeeze", "unsqueeze")
def reshape_stored(b: Builder, node: Node) -> Value | None:
    if (inner := _compressed(node)) is None or not node.output.type.is_static:
        return None
    params, old, new = inner.attrs["params"], inner.output.type.static_shape, node.output.type.static_shape
    if params is not None and params.axis is not None:
        place = (math.prod(old[: params.axis]), old[params.axis])
        axis = next((axis for axis, size in enumerate(new) if (math.prod(new[:axis]), size) == place), None)
        if axis is None:
            return None
        if params.block_size:
            shape = (*new[:axis], -1, *new[axis + 1 :])
            params = replace(params, scale=params.scale.reshape(shape), zero_point=params.zero_point.reshape(shape))
        params = replace(params, axis=axis)
    return b.dequantize(b.reshape(inner.inputs[0], new), params=params)


@RULES.on("slice")
def slice_stored(b: Builder, node: Node) -> Value | None:
    if (inner := _compressed(node)) is None or not all(bound.is_constant for bound in node.inputs[1:]):
        return None
    params, (_, starts, ends), axes = inner.attrs["params"], node.inputs, node.attrs["axes"]
    if params is not None and params.block_size:
        return None
    if params is not None and params.axis in axes:
        index = axes.index(params.axis)
        part = slice(starts.elements()[index], ends.elements()[index], node.attrs["steps"][index])
        params = replace(params, scale=params.scale[part], zero_point=params.zero_point[part])
    return b.dequantize(b.slice(inner.inputs[0], starts, ends, **node.attrs), params=params)


@RULES.on("quantize")
def drop_round_trip(b: Builder, node: Node) -> Value | None:
    inner = node.inputs[0].made_by("dequantize")
    is_undone = inner and inner.attrs["params"] == node.attrs["params"] and inner.inputs[0].dtype == node.output.dtype
    return inner.inputs[0] if inner and is_undone and node.attrs["params"].bits is None else None
