"""ONNX Runtime's dynamically quantised LSTM."""

from __future__ import annotations

from nnferry.formats.onnx.reader.operands import expect_rank, expect_rank_from, static_size
from nnferry.formats.onnx.reader.ops.quantization import dequantized
from nnferry.formats.onnx.reader.ops.recurrent import recurrent
from nnferry.formats.onnx.reader.table import MICROSOFT, Floats, NodeContext, Strings, reads
from nnferry.ir import Builder, Value, require
from nnferry.ops.movement import stack


def _matrices(b: Builder, integers: Value, scales: Value, zeros: Value) -> Value:
    """They are stored transposed, with a scale for each direction or for each of its columns."""
    expect_rank(integers, 3, "the weights")
    expect_rank_from(scales, 1, "the scales")
    count = static_size(integers.shape[0], "the number of directions")
    require(count in (1, 2) and scales.shape == zeros.shape, f"scales {scales.type} do not fit {integers.type}")
    parts = ([b.gather(x, index, axis=0) for x in (integers, scales, zeros)] for index in range(count))
    return stack(b, [dequantized(b, b.transpose(x, perm=(1, 0)), scale, zero, 0) for x, scale, zero in parts], 0)


@reads("DynamicQuantizeLSTM", domain=MICROSOFT)
def dynamic_lstm(
    b: Builder,
    x: Value,
    weight: Value,
    recurrence: Value,
    bias: Value | None,
    lengths: Value | None,
    hidden: Value | None,
    cell: Value | None,
    peepholes: Value | None,
    weight_scales: Value,
    weight_zeros: Value,
    recurrence_scales: Value,
    recurrence_zeros: Value,
    *,
    ctx: NodeContext,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Strings = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
) -> list[Value]:
    b.note("DynamicQuantizeLSTM keeps its 8-bit weights but computes in float, so it does not round its activations")
    weight = _matrices(b, weight, weight_scales, weight_zeros)
    recurrence = _matrices(b, recurrence, recurrence_scales, recurrence_zeros)
    return recurrent(
        b,
        *(x, weight, recurrence, bias, lengths, hidden, cell, peepholes),
        ctx=ctx._replace(op_type="LSTM"),
        activation_alpha=activation_alpha,
        activation_beta=activation_beta,
        activations=activations,
        clip=clip,
        direction=direction,
        hidden_size=hidden_size,
        input_forget=input_forget,
    )
