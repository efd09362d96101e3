"""Matrix products and normalisation."""

from __future__ import annotations

import numpy as np

from nnferry.formats.mnn.writer.emitter import TARGET, Emitter, Tensor
from nnferry.formats.mnn.writer.ops.convolution import POINTWISE, has_constant_weights
from nnferry.formats.mnn.writer.storage_types import carried_weights
from nnferry.ir import Builder, Node, Value, Weights, dims
from nnferry.ir.types import broadcast_shapes
from nnferry.ops.movement import reshape_to
from nnferry.ops.norms import scale_and_shift
from nnferry.ops.quantization import is_stored
from nnferry.passes.adapters import permuted
from nnferry.passes.rewrite import reapply


@TARGET.emits("matmul", when=lambda node: node.output.is_float)  # on integers, MatMul gives garbage
def matmul(out: Emitter, node: Node) -> None:
    parameters = {"transposeA": node.attrs["transpose_x"], "transposeB": node.attrs["transpose_y"]}
    out.define(node.output, out.add("MatMul", ("MatMul", parameters), *_matrices(out, *node.inputs)))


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


@TARGET.rewrites("linear")
def pointwise_convolution(b: Builder, node: Node) -> Value | None:
    """A convolution packs its weights once, where MatMul does so on every run."""
    x, weight, bias = node.inputs
    if not is_stored(weight) or weight.size == 0:
        return None
    rows = reshape_to(b, x, [dims.product(x.shape[:-1]), weight.shape[1], 1, 1])
    kernel = b.unsqueeze(weight, axes=[2, 3])
    result = b.conv(rows, kernel, bias, **POINTWISE)
    return reshape_to(b, result, node.output.shape)


@TARGET.rewrites("layer_norm", "rms_norm")
def fit_layer_norm(b: Builder, node: Node) -> Value | list[Value] | None:
    """LayerNorm works on the last axes, with a constant scale and bias of exactly their shape."""
    x, *affine = node.inputs
    axes = sorted(node.attrs["axes"])
    kept = [axis for axis in range(x.rank) if axis not in axes]
    if not axes:
        return None
    if kept != list(range(len(kept))):
        return permuted(b, node, kept + axes)
    size = dims.product(x.shape[len(kept) :])
    fitting = [
        value is None or (value.size == size and value.shape[-len(axes) :] == x.shape[len(kept) :]) for value in affine
    ]
    if has_constant_weights(node) and all(fitting):
        return None
    (normalized,) = reapply(b, node, x)
    return scale_and_shift(b, normalized, affine[0], affine[1] if len(affine) > 1 else None)


@TARGET.emits("layer_norm", "rms_norm", when=lambda node: node.attrs["axes"])
def layer_norm(out: Emitter, node: Node) -> None:
    x, scale = node.inputs[:2]
    bias = node.inputs[2] if node.op == "layer_norm" else None
    parameters = {
        "axis": list(range(-len(node.attrs["axes"]), 0)),
        "epsilon": node.attrs["epsilon"],
        "useRMSNorm": node.op == "rms_norm",
    }
    if given := scale or bias:  # either is ignored without the other
        for name, value, default in (("gamma", scale, 1), ("beta", bias, 0)):
            parameters[name] = carried_weights(value) if value else Weights.of(np.full(given.size, default, np.float32))
    out.define(node.output, out.add("LayerNorm", ("LayerNorm", parameters), out.plain(x)))
