"""The encodings and integer kernels that LiteRT runs correctly."""

from __future__ import annotations

from nnferry.backend.quant_support import (
    BLOCK,
    QuantSupport,
    Scheme,
    Weight,
    block_size,
    is_matrix_product,
)
from nnferry.options import QuantizeOptions


def _scheme_for(weight: Weight, bits: int, options: QuantizeOptions) -> Scheme:
    block = block_size(weight, bits, options) if is_matrix_product(weight) else None
    if bits < 8 and block and block % BLOCK == 0:
        return Scheme(bits, 0, block, half_scales=True)
    return Scheme(8 if weight.kind == "depthwise" else bits, weight.channel_axis)


def _objection(options: QuantizeOptions) -> str | None:
    if options.symmetric is False:
        return "runs only symmetric weights"
    if options.block_size and (options.bits != 4 or options.block_size % BLOCK):
        return f"runs blocks only with w4, in multiples of {BLOCK}"
    return None


QUANTIZATION = QuantSupport(
    modes=("fp16", "w8", "w4", "dynamic", "int8"),
    integer_ops=(
        *("conv", "conv_transpose", "linear", "add", "sub", "mul"),
        *("reduce_mean", "hard_swish", "leaky_relu", "sigmoid", "tanh"),
    ),
    scale_bytes=12,
    scheme_for=_scheme_for,
    objection=_objection,
)
