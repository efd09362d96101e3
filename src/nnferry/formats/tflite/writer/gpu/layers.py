"""Equal forms of the layers that the accelerator gets wrong. They apply before the layout is chosen."""

from __future__ import annotations

from nnferry.backend.legalize import expand
from nnferry.formats.tflite.writer.fixed_sizes import is_static
from nnferry.ir import Builder, Node, Value
from nnferry.ops import convolution_steps
from nnferry.ops.convolution_steps import Conv
from nnferry.ops.quantization import is_centered, is_stored, stored_form
from nnferry.ops.slicing import END
from nnferry.passes.quantized_weights import expanded
from nnferry.passes.rewrite import Rules, reapply

RULES = Rules()

# Their squares must be in sight of the pass that keeps squares within half precision.
RULES.on("layer_norm", "rms_norm")(expand)


@RULES.on("conv", "conv_transpose")
def split_groups_of_computed_weights(b: Builder, node: Node) -> Value | None:
    """It takes such weights for those of one group, unless the layer is plainly depthwise."""
    weight = node.input(1)
    if is_stored(weight) or weight.shape[:2] == (node.attrs["groups"], 1):
        return None
    return convolution_steps.without_groups(b, Conv.of(node))


@RULES.on("conv")
def slice_before_pointwise_conv(b: Builder, node: Node) -> Value | list[Value] | None:
    """With integer weights it becomes a matrix product, and its strides are lost."""
    x, weight = node.operands[:2]
    strides = node.attrs["strides"]
    if weight.is_constant or set(weight.shape[2:]) != {1} or set(strides) == {1}:
        return None
    if not isinstance(node.attrs["pads"], str) and any(node.attrs["pads"]):
        return convolution_steps.without_pads(b, Conv.of(node))
    count = len(strides)
    pixels = b.slice(x, [0] * count, [END] * count, axes=range(2, x.rank), steps=strides)
    return reapply(b, node, pixels, *node.inputs[1:], strides=(1,) * count, pads=(0,) * 2 * count)


@RULES.on("linear")
def expand_weights_with_a_zero_point(b: Builder, node: Node) -> Value | list[Value] | None:
    """It declines them in a uint8 layer, and fails to load the file if DEQUANTIZE gives them to a float one."""
    data, params = stored_form(node.input(1)) or (None, None)
    if data is None or params is None or params.axis is not None or is_centered(data, params):
        return None
    b.note("gpu profile: linear layers whose weights have a zero point get float32 weights, as the GPU needs")
    return reapply(b, node, node.input(0), expanded(node.input(1)), *node.inputs[2:])


@RULES.on("conv_transpose")
def crop_after_conv_transpose(b: Builder, node: Node) -> Value | None:
    """It works SAME padding out as for a forward convolution of the input, which fits only whole strides."""
    sizes = zip(node.input(0).shape[2:], node.attrs["strides"], node.output.shape[2:], strict=True)
    if not is_static(node) or all(size * stride == result and size % stride == 0 for size, stride, result in sizes):
        return None
    return convolution_steps.without_pads(b, Conv.of(node))
