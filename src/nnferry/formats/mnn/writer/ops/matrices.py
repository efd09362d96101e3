"""Matrix products."""

from __future__ import annotations

from nnferry.backend.target import Kernels
from nnferry.formats.mnn.writer.emitter import Emitter, Tensor
from nnferry.formats.mnn.writer.ops.convolution import pointwise
from nnferry.formats.mnn.writer.storage_types import gives_floats
from nnferry.ir import Builder, Node, Value, dims
from nnferry.ir.types import broadcast_shapes
from nnferry.ops.movement import reshape_to
from nnferry.ops.quantization import is_stored
from nnferry.passes.rewrite import Rules

KERNELS: Kernels[Emitter] = Kernels()
RULES = Rules()


@KERNELS.emits("matmul", when=gives_floats)  # on integers, MatMul gives garbage
def matmul(out: Emitter, node: Node) -> None:
    parameters = {"transposeA": node.attrs["transpose_x"], "transposeB": node.attrs["transpose_y"]}
    out.define(node.output, out.add("MatMul", ("MatMul", parameters), *_matrices(out, *node.operands)))


def _matrices(out: Emitter, x: Value, y: Value) -> list[Tensor]:
    """MatMul pairs matrices in order whenever their numbers agree, even if they only did at an earlier size."""
    batch = broadcast_shapes(x.shape[:-2], y.shape[:-2])
    is_partial = [dims.product(value.shape[:-2]) not in (1, dims.product(batch)) for value in (x, y)]
    is_static = all(isinstance(size, int) for size in (*x.shape[:-2], *y.shape[:-2]))
    tensors = [out.plain(x), out.plain(y)]
    if sum(size != 1 for size in batch) > 1 and (all(is_partial) or not is_static):
        for position, other in enumerate((y, x)):
            if is_partial[position]:
                leading = out.add("GatherV2", None, out.shape(other), out.ints(range(other.rank - 2)))
                shape = out.add("Concat", ("Axis", {"axis": 0}), leading, out.ints([1, 1]))
                tensors[position] = out.add("BroadcastTo", None, tensors[position], shape)
    return tensors


@RULES.on("linear")
def convert_linear_to_conv(b: Builder, node: Node) -> Value | None:
    """A convolution packs its weights once, where MatMul does so on every run."""
    x, weight = node.operands[:2]
    bias = node.optional_input(2)
    if not is_stored(weight) or weight.size == 0:
        return None
    rows = reshape_to(b, x, [dims.product(x.shape[:-1]), weight.shape[1], 1, 1])
    kernel = b.unsqueeze(weight, axes=[2, 3])
    result = pointwise(b, rows, kernel, bias)
    return reshape_to(b, result, node.output.shape)
