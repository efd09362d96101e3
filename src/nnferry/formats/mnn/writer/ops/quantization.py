"""Compressed constants, and the edges of integer regions.

MNN runs an op on integers when its operands and its result are described with a scale, and converts by itself.
It also spreads descriptions through moves and pools, so a copy that it cannot see through closes each region.
"""

from __future__ import annotations

import numpy as np

from nnferry.backend.int8.fake_quantize import per_tensor_qparams
from nnferry.backend.target import Kernels
from nnferry.formats.mnn.writer.emitter import Emitter, Tensor
from nnferry.formats.mnn.writer.weights import fits_table
from nnferry.ir import FLOAT32, INT8, INT32, DType, Node, Quantization, Value
from nnferry.ops.quantization import integer_range, spread

KERNELS: Kernels[Emitter] = Kernels()


_BLOBS = {"float16": ("DT_HALF", "uint8s"), "int8": ("DT_INT8", "int8s"), "uint8": ("DT_UINT8", "uint8s")}


def _blob(out: Emitter, data: Value) -> Tensor:
    """Halves are widened on loading. Bytes stay bytes, which only Gather and Cast take."""
    kind, vector = _BLOBS[data.dtype.name]
    blob = {"dims": data.shape, "dataFormat": "NCHW", "dataType": kind, vector: data.weights}
    if kind != "DT_HALF":  # those are not widened when they come from a side file
        out.net.storage.allow_external(blob, (blob, vector))
    return out.add("Const", ("Blob", blob))


def _as_float(out: Emitter, x: Tensor, data: Value) -> Tensor:
    return out.add("Cast", ("CastParam", {"srcT": _BLOBS[data.dtype.name][0], "dstT": "DT_FLOAT"}), x)


def is_blob(node: Node) -> bool:
    data = node.input(0)
    params = node.attrs["params"]
    has_whole_blocks = params is None or not params.block_size or data.shape[params.axis] % params.block_size == 0
    return data.is_constant and data.dtype.name in _BLOBS and has_whole_blocks


def is_in_table(user: Node, position: int) -> bool:
    return user.op in ("conv", "conv_transpose") and position == 1 and fits_table(user)


@KERNELS.emits("dequantize", when=is_blob)
def dequantize(out: Emitter, node: Node) -> None:
    """The runtime works these out once, as it does all arithmetic on constants."""
    (data,) = node.operands
    params = node.attrs["params"]
    if not all(is_in_table(*use) for use in node.output.uses):
        out.define(node.output, _blob(out, data) if params is None else _real_numbers(out, data, params))


def _real_numbers(out: Emitter, data: Value, params: Quantization) -> Tensor:
    x = _as_float(out, _blob(out, data), data)
    shape = data.type.static_shape
    axis = params.axis or 0
    if params.block_size:
        x = out.reshape(x, [*shape[:axis], -1, params.block_size, *shape[axis + 1 :]])
    for operation, values in (("SUB", params.zero_point), ("MUL", params.scale)):
        if operation == "MUL" or values.any():
            shaped = np.expand_dims(values, axis + 1) if params.block_size else spread(params, values, shape)
            x = out.binary(operation, x, out.array(shaped.astype(FLOAT32)))
    return out.reshape(x, shape) if params.block_size else x


def looks_up_bytes(node: Node) -> bool:
    table = node.input(0)
    return table.is_constant and table.dtype.kind in "iu" and table.dtype.itemsize == 1 and table.rank > 1


@KERNELS.emits("gather", when=looks_up_bytes)
def gather_bytes(out: Emitter, node: Node) -> None:
    """Other bytes are stored as int32, which would make a table four times as large."""
    table, indices = node.operands
    rows = out.add("GatherV2", None, _blob(out, table), out.plain(indices), out.ints(node.attrs["axis"]))
    parameters = {"srcT": _BLOBS[table.dtype.name][0], "dstT": "DT_INT32"}
    out.define(node.output, out.add("Cast", ("CastParam", parameters), rows))


@KERNELS.emits("requantize")
def requantize(out: Emitter, node: Node) -> None:
    x = node.input(0)
    packed = out.is_only_packed(x)
    out.define(node.output, out.cast(out.tensor(x, packed), FLOAT32, FLOAT32), packed)


def _steps(out: Emitter, x: Tensor, qparams: Quantization, dtype: DType) -> Tensor:
    """Counted from the zero point. Unlike ROUND, floor(s/2 + 1/4) + ceil(s/2 - 1/4) takes halves to even."""
    low, high = ((limit - int(qparams.zero_point)) / 2 for limit in integer_range(dtype))
    half = out.binary("REALDIV", x, out.real(2 * float(qparams.scale)))
    half = out.add("ReLU6", ("Relu6", {"minValue": low, "maxValue": high}), half)
    below = out.unary("FLOOR", out.binary("ADD", half, out.real(0.25)))
    return out.binary("ADD", below, out.unary("CEIL", out.binary("SUB", half, out.real(0.25))))


@KERNELS.emits("fake_quantize")
def fake_quantize(out: Emitter, node: Node) -> None:
    x = node.input(0)
    qparams = node.attrs["qparams"]
    packed = out.is_only_packed(x)
    steps = _steps(out, out.tensor(x, packed), qparams, qparams.zero_point.dtype)
    out.define(node.output, out.binary("MUL", steps, out.real(float(qparams.scale))), packed)


@KERNELS.emits("quantize", when=lambda node: per_tensor_qparams(node.attrs["params"], node.output.dtype, INT8))
def quantize(out: Emitter, node: Node) -> None:
    params = node.attrs["params"]
    steps = _steps(out, out.plain(node.input(0)), params, node.output.dtype)
    out.define(node.output, out.cast(out.binary("ADD", steps, out.real(int(params.zero_point))), FLOAT32, INT32))
