"""Reductions, running sums, softmax and selection by order."""

from __future__ import annotations

from nnferry.formats.tflite.writer.emitter import Emitter, ints, reshape_operand
from nnferry.formats.tflite.writer.operands import REDUCERS, Kernels, is_float, of_type
from nnferry.formats.tflite.writer.ops.movement import has_constant_form
from nnferry.ir import FLOAT32, INT32, Node, TensorType, Value

KERNELS: Kernels = Kernels("reductions")


@KERNELS.emits("reduce_sum", "reduce_prod", "reduce_max", "reduce_min", "reduce_any", "reduce_all")
@KERNELS.emits("reduce_mean", when=is_float)
def reduce(out: Emitter, node: Node) -> None:
    out.op(REDUCERS[node.op], [node.input(0), ints(sorted(node.attrs["axes"]))], node.outputs, keep_dims=True)


@KERNELS.emits("arg_max", "arg_min", when=of_type(FLOAT32, INT32))
def position(out: Emitter, node: Node) -> None:
    axis, shape = node.attrs["axis"], node.output.shape
    dropped = TensorType(INT32, shape[:axis] + shape[axis + 1 :])
    found = out.step(node.op.upper(), [node.input(0), ints(axis)], dropped, output_type="INT32")
    code, operand = ("RESHAPE", reshape_operand(shape)) if has_constant_form(shape) else ("EXPAND_DIMS", ints(axis))
    out.widen(out.step(code, [found, operand], dropped.with_shape(shape)), node.output)


@KERNELS.emits("cumsum")
def cumsum(out: Emitter, node: Node) -> None:
    options = {name: node.attrs[name] for name in ("exclusive", "reverse")}
    out.op("CUMSUM", [node.input(0), ints(node.attrs["axis"])], node.outputs, **options)


def on_last_axis(node: Node) -> bool:
    return bool(node.attrs["axis"] == node.output.rank - 1)


@KERNELS.emits("softmax", when=on_last_axis)
def softmax(out: Emitter, node: Node) -> None:
    out.op("SOFTMAX", node.inputs, node.outputs, beta=1.0)


@KERNELS.emits("log_softmax", when=on_last_axis)
def log_softmax(out: Emitter, node: Node) -> None:
    out.op("LOG_SOFTMAX", node.inputs, node.outputs)


@KERNELS.emits("top_k", when=lambda node: on_last_axis(node) and node.attrs["largest"])
def top_k(out: Emitter, node: Node) -> None:
    values, positions = node.outputs
    narrow = Value(positions.type.with_dtype(INT32))
    out.op("TOPK_V2", [node.input(0), out.int32(node.inputs[1])], [values, narrow])
    out.widen(narrow, positions)
