"""onert has no integer kernels, so quantised layers are computed in float. Only 8-bit weights stay compressed."""

from __future__ import annotations

from collections.abc import Sequence

from nnferry.backend.legalize import expand
from nnferry.formats.circle.writer.ops.quantization import is_kept_compressed
from nnferry.ir import INT32, Builder, Graph, Node, Quantization, Value
from nnferry.passes.rewrite import Rules

RULES = Rules()


@RULES.on("quantize", "dequantize")
def expand_quantization(b: Builder, node: Node) -> Value | None:
    x = node.input(0)
    params = node.attrs["params"]
    if not x.is_constant:
        b.note("quantised layers are computed in float32, with their results rounded as in the source")
    elif is_kept_compressed(node):
        if params.bits not in (None, 8):
            b.note(f"{params.bits}-bit weights take a byte each: onert has no narrower type")
        return None
    elif x.dtype != INT32:  # a bias, which is no larger as floats
        kind = "weights in blocks" if params and params.block_size else "weights"
        b.note(f"{x.dtype.name} {kind} are stored as float32")
    result = expand(b, node)
    assert isinstance(result, Value)
    return result


def restore_output_scales(graph: Graph, scales: Sequence[Quantization | None]) -> None:
    """The expansions drop the scales of integer outputs, which the application needs."""
    for value, params in zip(graph.outputs, scales, strict=True):
        value.type = value.type._replace(quant=params)
