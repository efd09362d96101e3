"""Integer weights that a cast, a subtraction and a product turn into floats are read as compressed weights."""

from __future__ import annotations

import math

import numpy as np

from nnferry.ir import FLOAT32, Array, Builder, DType, Graph, Node, Quantization, Value
from nnferry.ops.quantization import integer_range, stored_form
from nnferry.passes.rewrite import Rules, rewrite

_RULES = Rules()


def unit_params(dtype: DType, bits: int | None) -> Quantization:
    return Quantization(np.ones((), FLOAT32), np.zeros((), dtype), bits=bits)


def gather_scales(graph: Graph) -> None:
    if any(node.op == "dequantize" and _integers(node.output) for node in graph.all_nodes()):
        rewrite(graph, _RULES)


def _integers(x: Value) -> tuple[Value, Quantization] | None:
    data, params = stored_form(x) or (None, None)
    return (data, params) if data and params and params == unit_params(data.dtype, params.bits) else None


@_RULES.on("mul")
def by_channel(b: Builder, node: Node) -> Value | None:
    x, scale, zero = _steps(node)
    if (stored := _integers(x)) is None or scale is None or x.shape != node.output.shape:
        return None
    varying = [axis for axis, size in enumerate(scale.shape) if size > 1]
    if len(varying) > 1:
        return None
    return _dequantized(b, stored, scale.squeeze(), zero.squeeze(), next(iter(varying), None), None)


@_RULES.on("reshape")
def by_block(b: Builder, node: Node) -> Value | None:
    """The blocks have an axis of their own while they are scaled."""
    product = node.input(0).made_by("mul")
    x, scale, zero = _steps(product) if product else (node.output, None, np.zeros(()))
    split = x.made_by("reshape")
    if scale is None or split is None or (stored := _integers(split.input(0))) is None:
        return None
    shape = stored[0].type.static_shape
    for axis in range(len(shape) if node.output.shape == shape and x.rank == len(shape) + 1 else 0):
        count, block = x.type.static_shape[axis : axis + 2]
        before, after = shape[:axis], shape[axis + 1 :]
        if (x.shape, scale.shape) == ((*before, count, block, *after), (*before, count, 1, *after)):
            return _dequantized(b, stored, scale.squeeze(axis + 1), zero.squeeze(axis + 1), axis, block)
    return None


def _steps(product: Node) -> tuple[Value, Array | None, Array]:
    """What (x - zero) * scale is made of. The two arrays have one shape, of x's rank."""
    x, scale = product.operands
    zero: Array | None = np.zeros((), FLOAT32)
    if difference := x.made_by("sub"):
        x, zero = difference.input(0), _numbers(difference.input(1))
    if not scale.is_constant or zero is None or max(scale.rank, zero.ndim) > x.rank:
        return x, None, np.zeros(())
    scales, zeros = np.broadcast_arrays(scale.array(), zero, np.empty((1,) * x.rank))[:2]
    return x, scales, zeros


def _numbers(x: Value) -> Array | None:
    stored = _integers(x)
    return stored[0].array() if stored else x.array() if x.is_constant else None


def _dequantized(
    b: Builder, stored: tuple[Value, Quantization], scale: Array, zero: Array, axis: int | None, block: int | None
) -> Value | None:
    data, unit = stored
    low, high = integer_range(data.dtype, unit.bits)
    if not (((scale > 0) & (scale < math.inf)).all() and (zero == zero.round().clip(low, high)).all()):
        return None
    return b.dequantize(
        data, params=Quantization(np.array(scale, FLOAT32), zero.astype(data.dtype), axis, block, unit.bits)
    )
