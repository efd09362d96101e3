"""The encodings and integer kernels that MNN runs correctly."""

from __future__ import annotations

from nnferry.backend.quant_support import (
    SMALLEST_SCALE,
    QuantSupport,
    Scheme,
    Weight,
    block_size,
)
from nnferry.options import MODES, QuantizeOptions

_DEPTHWISE_SCALE = 1e-6  # its kernel takes any finer scale for this one


def _scheme_for(weight: Weight, bits: int, options: QuantizeOptions) -> Scheme:
    if options.mode == "int8":
        return Scheme(8, 0)
    block = block_size(weight, bits, options) if weight.kind == "dense" else None
    return Scheme(bits, 0, block, bool(options.symmetric), has_offsets=options.ranges == "fitted")


QUANTIZATION = QuantSupport(
    modes=MODES,
    integer_ops=("conv", "linear", "add", "sub", "mul"),
    scale_bytes=8,
    scheme_for=_scheme_for,
    smallest_scale=lambda weight: _DEPTHWISE_SCALE if weight.kind == "depthwise" else SMALLEST_SCALE,
)
