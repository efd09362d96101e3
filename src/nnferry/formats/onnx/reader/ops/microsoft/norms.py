"""The fused layers that ONNX Runtime's optimisers write, in the domain com.microsoft."""

from __future__ import annotations

from nnferry.formats.onnx.reader.operands import expect_floats, expect_integers, expect_rank, one_of
from nnferry.formats.onnx.reader.ops.activations import swish
from nnferry.formats.onnx.reader.ops.convolution import kernel_of, window
from nnferry.formats.onnx.reader.ops.matrices import gemm, matmul
from nnferry.formats.onnx.reader.ops.norms import layer_norm, rms_norm
from nnferry.formats.onnx.reader.table import MICROSOFT, Floats, Ints, NodeContext, reads
from nnferry.ir import INT32, Builder, OpName, Value, require
from nnferry.ops.movement import move_axis

# Each activation's op, and the attributes that its parameters fill.
_ACTIVATIONS: dict[str, tuple[OpName, tuple[str, ...]]] = {
    "Clip": ("clip", ("low", "high")),
    "Elu": ("elu", ("alpha",)),
    "HardSigmoid": ("hard_sigmoid", ("alpha", "beta")),
    "HardSwish": ("hard_swish", ()),
    "LeakyRelu": ("leaky_relu", ("slope",)),
    "Relu": ("relu", ()),
    "Sigmoid": ("sigmoid", ()),
    "Softplus": ("softplus", ()),
    "Tanh": ("tanh", ()),
}


def plus(b: Builder, x: Value, bias: Value | None) -> Value:
    return x if bias is None else b.add(x, bias)


@reads("Gelu", "BiasGelu", "FastGelu", domain=MICROSOFT)
def gelu(b: Builder, x: Value, bias: Value | None, *, ctx: NodeContext) -> Value:
    return b.gelu(plus(b, x, bias), approximate=ctx.op_type == "FastGelu")


@reads("QuickGelu", domain=MICROSOFT)
def quick_gelu(b: Builder, x: Value, *, alpha: float = 1.702) -> Value:
    return swish(b, x, alpha=alpha)


def _activated(b: Builder, x: Value, name: str, parameters: Floats) -> Value:
    if not name:
        return x
    op, attributes = _ACTIVATIONS[one_of(name, _ACTIVATIONS, "the activation")]
    require(len(parameters) >= len(attributes), f"{name} needs {len(attributes)} parameters")
    return b.apply(op, x, **dict(zip(attributes, parameters, strict=False)))[0]


@reads("FusedConv", domain=MICROSOFT)
def fused_conv(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None,
    addend: Value | None,
    *,
    activation: str = "",
    activation_params: Floats = (),
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    geometry = window(kernel_of(x, weight, kernel_shape), strides, dilations, pads, auto_pad)
    y = plus(b, b.conv(x, weight, bias, groups=group, **geometry), addend)
    return _activated(b, y, activation, activation_params)


@reads("FusedGemm", domain=MICROSOFT)
def fused_gemm(
    b: Builder,
    x: Value,
    y: Value,
    addend: Value | None,
    *,
    ctx: NodeContext,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    trans_a: int = 0,
    trans_b: int = 0,
) -> Value:
    product = gemm(b, x, y, addend, ctx=ctx, alpha=alpha, beta=beta, trans_a=trans_a, trans_b=trans_b)
    parameters = tuple(value for value in (activation_alpha, activation_beta) if value is not None)
    return _activated(b, product, activation, parameters)


@reads("FusedMatMul", domain=MICROSOFT)
def fused_matmul(
    b: Builder,
    x: Value,
    y: Value,
    *,
    alpha: float = 1.0,
    trans_a: int = 0,
    trans_b: int = 0,
    trans_batch_a: int = 0,
    trans_batch_b: int = 0,
) -> Value:
    def arranged(operand: Value, rows_first: int, transposed: int) -> Value:
        expect_floats(operand)
        if operand.rank < 2:
            return operand
        operand = move_axis(b, operand, 0, -2) if rows_first else operand
        return move_axis(b, operand, -1, -2) if transposed else operand

    product = matmul(b, arranged(x, trans_batch_a, trans_a), arranged(y, trans_batch_b, trans_b))
    return product if alpha == 1 else b.mul(product, alpha)


@reads("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_norm(
    b: Builder,
    x: Value,
    skip: Value,
    scale: Value,
    shift: Value | None,
    bias: Value | None,
    *,
    ctx: NodeContext,
    epsilon: float = 1e-12,
) -> list[Value]:
    total = b.add(plus(b, x, bias), skip)
    y, *statistics = layer_norm(b, total, scale, shift, ctx=ctx, epsilon=epsilon)
    return [y, *(statistics or [y, y]), total]


@reads("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_rms_norm(
    b: Builder, x: Value, skip: Value, scale: Value, bias: Value | None, *, epsilon: float = 1e-12
) -> list[Value]:
    """It takes no mean, and gives 0 for one."""
    total = b.add(plus(b, x, bias), skip)
    y, inverse = rms_norm(b, total, scale, epsilon=epsilon)
    return [y, b.broadcast_to(b.value(0, inverse.dtype), list(inverse.shape)), inverse, total]


@reads("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_norm(
    b: Builder,
    ids: Value,
    segment_ids: Value | None,
    words: Value,
    positions: Value,
    segments: Value | None,
    scale: Value,
    shift: Value,
    mask: Value | None,
    position_ids: Value | None,
    *,
    ctx: NodeContext,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Value]:
    """The second result counts each sample's unmasked tokens, whatever `mask_index_type` says."""
    expect_integers(mask)
    for table in filter(None, (ids, words, positions, segments, mask)):
        expect_rank(table, 2, "the ids, the mask and the tables each")
    total = b.gather(words, ids, axis=0)
    position_ids = position_ids or b.range(0, ids.shape[1], 1)
    total = b.add(total, b.gather(positions, position_ids, axis=0))
    if segment_ids is not None and segments is not None:
        total = b.add(total, b.gather(segments, segment_ids, axis=0))
    if mask is None:
        lengths = b.broadcast_to(b.value(0, INT32), [ids.shape[0]])
    else:
        lengths = b.squeeze(b.reduce_sum(b.cast(b.equal(mask, 1), dtype=INT32), axes=[1]), axes=[1])
    return [layer_norm(b, total, scale, shift, ctx=ctx, epsilon=epsilon)[0], lengths, total]
