"""Keep quantised models right under the runtime's optimiser, which fuses them into integer kernels.

int8 becomes uint8 by adding 128 to the integers and to the zero points, which changes no real value and no scale.
"""

from __future__ import annotations

import math

from nnferry.formats.onnx.writer.ops.quantization import is_quantized, quantizes_natively
from nnferry.ir import INT8, INT32, UINT8, Builder, Node, Quantization, Value, dims
from nnferry.ops import WEIGHTED
from nnferry.ops.movement import reshape_to
from nnferry.ops.quantization import is_stored, stored_form
from nnferry.passes.rewrite import Rules, reapply

RULES = Rules()


def _shifted(params: Quantization) -> Quantization:
    return params._replace(zero_point=params.zero_point.astype(INT32) + 128, bits=None)


def _as_unsigned(b: Builder, x: Value) -> Value:
    if (node := x.made_by("quantize")) and quantizes_natively(node):
        return b.quantize(node.input(0), params=_shifted(node.attrs["params"]), dtype=UINT8)
    return b.bit_xor(b.cast(x, dtype=UINT8), 128)


@RULES.on("dequantize")
def dequantize_as_unsigned(b: Builder, node: Node) -> Value | None:
    """On x86 the runtime makes this change itself, but beside a reshape it then fails to load its own result."""
    (x,) = node.operands
    if x.dtype != INT8 or x.is_constant:
        return None
    return b.dequantize(_as_unsigned(b, x), params=_shifted(node.attrs["params"]))


@RULES.on("quantize")
def quantize_as_unsigned(b: Builder, node: Node) -> Value | None:
    is_read_back = any(user.op == "dequantize" for user in node.output.users)
    if node.output.dtype != INT8 or is_read_back or node.input(0).producer is None or not quantizes_natively(node):
        return None
    return b.cast(b.bit_xor(_as_unsigned(b, node.output), 128), dtype=INT8)


@RULES.on("conv", "linear", "matmul")
def convert_weights_to_unsigned(b: Builder, node: Node) -> list[Value] | None:
    """The same weights as uint8. On x86 without VNNI, the runtime's kernels for int8 ones saturate at 16 bits."""
    x, weight = node.operands[:2]
    stored = weight.made_by("dequantize")
    if stored is None or stored.input(0).dtype != INT8 or not is_quantized(x):
        return None
    (integers,) = stored.operands
    params = stored.attrs["params"]
    is_depthwise = node.op == "conv" and weight.shape[:2] == (node.attrs["groups"], 1)
    if not integers.is_constant or (params.bits or 8) < 8 or is_depthwise:
        return None
    weight = b.dequantize(_as_unsigned(b, integers), params=_shifted(params))
    return reapply(b, node, x, weight, *node.inputs[2:])


@RULES.on(*WEIGHTED)
def keep_float_weights(b: Builder, node: Node) -> list[Value] | None:
    """Between quantised layers the runtime would quantise float weights too. An op that changes nothing stops it."""
    x, weight = node.operands[:2]
    stored = weight.made_by("dequantize")
    is_float = weight.is_constant or (stored is not None and stored.attrs["params"] is None)
    return reapply(b, node, b.maximum(x, -math.inf), *node.inputs[1:]) if is_float and is_quantized(x) else None


def _has_compressed_weights(node: Node) -> bool:
    """Whether a linear would become the MatMul of floats by stored integers that the runtime fuses."""
    x, weight = node.operands[:2]
    stored = weight.made_by("dequantize")
    if stored is None or stored.attrs["params"] is None or not stored.input(0).is_constant:
        return False
    return x.rank != 2 and not is_quantized(x)


APPROXIMATE = Rules()
EXACT = Rules()


@APPROXIMATE.on("linear")
def note_rounded_activations(b: Builder, node: Node) -> None:
    if _has_compressed_weights(node):
        b.note("ONNX Runtime rounds activations to 8 bits when it multiplies them by compressed weights")


@EXACT.on("linear")
def flatten_linear_to_gemm(b: Builder, node: Node) -> Value | None:
    """The runtime leaves a Gemm with transposed weights alone."""
    return _as_gemm(b, node) if _has_compressed_weights(node) else None


@RULES.on("linear")
def keep_tied_weights_as_they_are(b: Builder, node: Node) -> Value | None:
    """MatMul would need a transposed copy of the table."""
    forms = [node.input(1), *(stored_form(node.input(1)) or ())[:1]]
    is_tied = is_stored(node.input(1)) and any(user.op == "gather" for x in forms for user in x.users)
    return _as_gemm(b, node) if is_tied and node.output.rank != 2 else None


def _as_gemm(b: Builder, node: Node) -> Value:
    x, weight = node.operands[:2]
    bias = node.optional_input(2)
    rows = reshape_to(b, x, [dims.product(x.shape[:-1]), x.shape[-1]])
    return reshape_to(b, b.linear(rows, weight, bias), node.output.shape)
