"""The encodings and integer kernels that ONNX Runtime runs correctly."""

from __future__ import annotations

from nnferry.backend.quant_support import (
    QuantSupport,
    Scheme,
    Weight,
    block_size,
    is_matrix_product,
)
from nnferry.options import QuantizeOptions


def _scheme_for(weight: Weight, bits: int, options: QuantizeOptions) -> Scheme:
    if options.mode == "int8":
        return Scheme(8, weight.channel_axis)
    block = block_size(weight, bits, options) if is_matrix_product(weight) else None
    return Scheme(bits, weight.channel_axis, block, bool(options.symmetric))


QUANTIZATION = QuantSupport(
    modes=("fp16", "w8", "w4", "dynamic", "int8"),
    integer_ops=("conv", "linear", "add", "mul"),
    scale_bytes=5,
    scheme_for=_scheme_for,
    is_quicker_dynamic=lambda weight: weight.node.op == "linear",  # ConvInteger is slower than Conv
    dynamic_bits=7,  # see dynamic.py
)
