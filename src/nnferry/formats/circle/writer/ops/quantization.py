"""8-bit weights, which are the only quantised tensors that onert is given."""

from __future__ import annotations

from nnferry.backend.target import Kernels
from nnferry.formats.circle.writer.ops.casts import BYTES, whole_steps
from nnferry.formats.tflite.writer.emitter import Emitter
from nnferry.ir import FLOAT32, Node, Quantization, Value, constant
from nnferry.ops.quantization import spread

KERNELS: Kernels[Emitter] = Kernels()


def is_kept_compressed(node: Node) -> bool:
    stored = node.input(0)
    params = node.attrs["params"]
    return bool(stored.is_constant and stored.dtype in BYTES and params.block_size is None and stored.size)


@KERNELS.emits("dequantize", when=is_kept_compressed)
def dequantize(out: Emitter, node: Node) -> None:
    dequantized(out, node.input(0), node.attrs["params"], node.output)


def dequantized(out: Emitter, stored: Value, params: Quantization, result: Value) -> Value:
    """DEQUANTIZE applies the first scale to every channel, so scales for each channel are a MUL of their own."""
    if params.axis is None:
        return out.op("DEQUANTIZE", [Value(stored.type._replace(quant=params), stored.name, stored.weights)], [result])
    y = dequantized(out, stored, whole_steps(0), Value(result.type))
    zero_point, scale = (
        constant(spread(params, values, stored.shape), FLOAT32) for values in (params.zero_point, params.scale)
    )
    if params.zero_point.any():
        y = out.step("SUB", [y, zero_point], y.type)
    return out.op("MUL", [y, scale], [result])
