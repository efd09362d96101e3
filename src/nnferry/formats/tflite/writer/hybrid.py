"""LiteRT's hybrid kernels, which take float data and int8 weights."""

from __future__ import annotations

import numpy as np

from nnferry.backend.int8.regions import is_quantized
from nnferry.ir import FLOAT32, INT8, UINT8, Builder, Graph, Node, Value, constant
from nnferry.ops.quantization import is_centered, is_dynamic, stored_form
from nnferry.passes.dynamic_layers import settle_dynamic_layers
from nnferry.passes.rewrite import Rules

RULES = Rules()

_CHUNK_ELEMENTS = 1 << 20


@RULES.on("linear")
def take_out_zero_points(b: Builder, node: Node) -> Value | None:
    """The kernel knows none. They add the same to each weight of a row, and so a multiple of the input's sum."""
    x, weight = node.operands[:2]
    data, params = stored_form(weight) or (None, None)
    if data is None or params is None or not is_dynamic(weight) or is_centered(data, params):
        return None
    if params.axis or params.bits or data.weights is None or data.dtype.itemsize > 1:
        return None
    middle = 128 * (data.dtype == UINT8)
    signed = constant(data.weights.mapped(lambda rows, _: rows.astype(np.int16) - middle, INT8), name=data.name)
    centered = b.dequantize(signed, params=params._replace(zero_point=np.zeros(params.scale.shape, INT8)))
    offsets = ((middle - params.zero_point.astype(FLOAT32)) * params.scale).astype(FLOAT32)
    return b.add(b.linear(x, centered, node.optional_input(2)), b.mul(b.reduce_sum(x, axes=[-1]), offsets))


def settle(graph: Graph, runtime: str, is_allowed: bool, takes_channel_scales: bool) -> None:
    def has_kernel(node: Node) -> bool:
        if not is_allowed or node.op not in ("linear", "conv") or is_quantized(node.output):
            return False
        data, params = stored_form(node.input(1)) or (None, None)
        assert data is not None and params is not None
        if params.block_size:
            return True  # `fit_constants` has seen to those
        is_plain = node.attrs.get("groups", 1) == 1 and data.rank in (2, 4) and data.dtype.itemsize == 1
        is_known = node.op == "conv" or params.axis is None or takes_channel_scales
        return is_plain and is_known and not params.axis and not params.bits and is_centered(data, params)

    settle_dynamic_layers(graph, f"on {runtime}", has_kernel)
    for node in graph.all_nodes():
        if node.op == "dequantize" and is_dynamic(node.output) and not node.attrs["params"].block_size:
            _raise_lowest_level(graph, node)


def _raise_lowest_level(graph: Graph, node: Node) -> None:
    """Without XNNPACK, the x86 kernel negates weights within a byte, so -128 keeps the wrong sign."""
    data = node.input(0)
    assert data.weights is not None
    lowest = np.iinfo(data.dtype).min
    if any((rows == lowest).any() for _, rows in data.weights.chunks(_CHUNK_ELEMENTS)):
        raised = data.weights.mapped(lambda rows, _: np.maximum(rows, lowest + 1), data.dtype)
        node.set_input(0, Value(data.type, data.name, raised))
        graph.note("dynamically quantised weights at the lowest of their 256 levels move up by one, as LiteRT needs")
