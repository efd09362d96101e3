"""Dynamically quantised layers, in the four operators that ONNX Runtime fuses into one integer kernel."""

from __future__ import annotations

import numpy as np

from nnferry.backend.target import Kernels
from nnferry.formats.onnx.writer.emitter import Emitter
from nnferry.formats.onnx.writer.serialize import DATA_TYPES
from nnferry.ir import FLOAT32, INT8, UINT8, Builder, Graph, Node, Quantization, TensorType, Value, op
from nnferry.ops.quantization import is_dynamic, stored_form
from nnferry.passes.dynamic_layers import settle_dynamic_layers
from nnferry.passes.rewrite import rewrite
from nnferry.wire.mapped import release_pages

KERNELS: Kernels[Emitter] = Kernels()

_SAFE_MAGNITUDE = 64  # two products with 255 then fit 16 bits


@op("onnx.integer_product")
def integer_product(x: Value, integers: Value, *, params: Quantization, is_table: bool) -> TensorType:
    """x times the weights that these integers stand for: [in, out], or [out, in] if they are a table's too."""
    return TensorType(FLOAT32, (*x.shape[:-1], integers.shape[0 if is_table else 1]))


@KERNELS.emits(integer_product.name)
def emit_integer_product(out: Emitter, node: Node) -> None:
    (x, integers), params = node.operands, node.attrs["params"]
    steps, scale, zero = quantized = [out.file.fresh_name() for _ in range(3)]
    out.node("DynamicQuantizeLinear", [x], quantized)
    columns = out.step("Transpose", integers) if node.attributes()["is_table"] else integers  # folded on loading
    sums = out.step("MatMulInteger", steps, columns, zero, params.zero_point)
    scales = out.step("Mul", scale, params.scale.astype(FLOAT32))
    out.result(node, "Mul", out.step("Cast", sums, to=DATA_TYPES["FLOAT"]), scales)


def form_integer_products(graph: Graph) -> None:
    settle_dynamic_layers(graph, "on ONNX Runtime", _has_kernel)
    rewrite(graph, lambda b, node: _product(b, node) if node.op == "linear" and is_dynamic(node.input(1)) else None)


def _has_kernel(node: Node) -> bool:
    data, params = (stored_form(node.input(1)) if node.op == "linear" else None) or (None, None)
    return data is not None and params is not None and data.dtype.itemsize == 1 and not params.axis


def _product(b: Builder, node: Node) -> Value:
    """The kernel for int8 weights is the quicker, but on x86 without VNNI it saturates if they use all 8 bits."""
    data, params = stored_form(node.input(1)) or (None, None)
    assert data is not None and params is not None
    if data.dtype == INT8 and np.abs(data.array(), dtype=np.int16).max(initial=0) > _SAFE_MAGNITUDE:
        data = b.bit_xor(b.cast(data, dtype=UINT8), 128)
        params = params._replace(zero_point=np.asarray(params.zero_point.astype(np.int16) + 128, UINT8))
    is_table = any(user.op == "gather" for user in data.users)
    integers = data if is_table else b.transpose(data, perm=(1, 0))
    (y,) = b.apply(integer_product.name, node.input(0), integers, params=params, is_table=is_table)
    release_pages()
    return y if (bias := node.optional_input(2)) is None else b.add(y, bias)
