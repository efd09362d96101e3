"""The encodings and integer kernels that ncnn runs correctly."""

from __future__ import annotations

from typing import Final

from nnferry.backend.quant_support import QuantSupport, Scheme, Weight
from nnferry.ir import Node
from nnferry.options import QuantizeOptions

_LAYERS: Final = ("conv", "linear")


def has_integer_kernel(layer: Node) -> bool:
    """It has none in 3-D, and that for groups of several channels gives garbage."""
    groups, shape = layer.attrs.get("groups", 1), layer.input(1).shape
    return len(shape) <= 4 and (groups == 1 or shape[:2] == (groups, 1))


def _scheme_for(weight: Weight, bits: int, options: QuantizeOptions) -> Scheme:
    """In a transposed convolution with groups, neither axis of the weights is the output channels."""
    groups = weight.node.attrs.get("groups", 1)
    is_mixed = weight.node.op == "conv_transpose" and groups > 1 and weight.shape[:2] != (groups, 1)
    return Scheme(8, None if is_mixed else weight.channel_axis)


def _objection(options: QuantizeOptions) -> str | None:
    if options.integer_io:
        return "takes and gives floats only, so it cannot have --integer-io"
    if options.block_size:
        return "has one scale for each channel, so it cannot have --block-size"
    return "has symmetric weights only" if options.symmetric is False else None


QUANTIZATION = QuantSupport(
    modes=("fp16", "w8", "int8"),
    integer_ops=_LAYERS,
    has_integer_kernel=lambda weight: weight.node.op in _LAYERS and has_integer_kernel(weight.node),
    scheme_for=_scheme_for,
    objection=_objection,
    reads_tables=True,
    scales_matrices=False,
    rounds_inputs_only=True,
)
