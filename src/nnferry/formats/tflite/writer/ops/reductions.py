"""Reductions and running sums."""

from __future__ import annotations

from nnferry.backend.target import Kernels
from nnferry.formats.tflite.writer.emitter import Emitter, ints, reshape_operand
from nnferry.formats.tflite.writer.operands import FLOATS, WORDS, builtin_code
from nnferry.ir import INT32, Node, TensorType
from nnferry.passes.movement import fits_constant_shape

KERNELS: Kernels[Emitter] = Kernels()


@KERNELS.emits("reduce_sum", "reduce_prod", "reduce_max", "reduce_min", "reduce_any", "reduce_all")
@KERNELS.emits("reduce_mean", types=FLOATS)
def reduce(out: Emitter, node: Node) -> None:
    out.op(builtin_code(node), [node.input(0), ints(sorted(node.attrs["axes"]))], node.outputs, keep_dims=True)


@KERNELS.emits("arg_max", "arg_min", types=WORDS)
def position(out: Emitter, node: Node) -> None:
    axis = node.attrs["axis"]
    shape = node.output.shape
    dropped = TensorType(INT32, shape[:axis] + shape[axis + 1 :])
    found = out.step(node.op.upper(), [node.input(0), ints(axis)], dropped, output_type="INT32")
    code, operand = ("RESHAPE", reshape_operand(shape)) if fits_constant_shape(shape) else ("EXPAND_DIMS", ints(axis))
    out.widen(out.step(code, [found, operand], dropped.with_shape(shape)), node.output)


@KERNELS.emits("cumsum")
def cumsum(out: Emitter, node: Node) -> None:
    options = {name: node.attrs[name] for name in ("exclusive", "reverse")}
    out.op("CUMSUM", [node.input(0), ints(node.attrs["axis"])], node.outputs, **options)
