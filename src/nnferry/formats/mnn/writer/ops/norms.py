"""Layer and RMS normalisation."""

from __future__ import annotations

import numpy as np

from nnferry.backend.target import Kernels
from nnferry.formats.mnn.writer.emitter import Emitter
from nnferry.formats.mnn.writer.ops.convolution import has_constant_weights
from nnferry.formats.mnn.writer.storage_types import storage_weights
from nnferry.ir import Builder, Node, Value, Weights, dims
from nnferry.ops.norms import scale_and_shift
from nnferry.passes.adapters import permuted
from nnferry.passes.rewrite import Rules, reapply

KERNELS: Kernels[Emitter] = Kernels()
RULES = Rules()


@RULES.on("layer_norm", "rms_norm")
def fit_layer_norm(b: Builder, node: Node) -> Value | list[Value] | None:
    """LayerNorm works on the last axes, with a constant scale and bias of exactly their shape."""
    x = node.input(0)
    scale, bias = _scale_and_bias(node)
    axes = sorted(node.attrs["axes"])
    kept = [axis for axis in range(x.rank) if axis not in axes]
    if not axes:
        return None
    if kept != list(range(len(kept))):
        return permuted(b, node, kept + axes)
    size = dims.product(x.shape[len(kept) :])
    fitting = [value.size == size and value.shape[-len(axes) :] == x.shape[len(kept) :] for value in node.operands[1:]]
    if has_constant_weights(node) and all(fitting):
        return None
    (normalized,) = reapply(b, node, x)
    return scale_and_shift(b, normalized, scale, bias)


def _scale_and_bias(node: Node) -> tuple[Value | None, Value | None]:
    return node.optional_input(1), node.optional_input(2) if node.op == "layer_norm" else None


@KERNELS.emits("layer_norm", "rms_norm", when=lambda node: node.attrs["axes"])
def layer_norm(out: Emitter, node: Node) -> None:
    x = node.input(0)
    scale, bias = _scale_and_bias(node)
    parameters = {
        "axis": list(range(-len(node.attrs["axes"]), 0)),
        "epsilon": node.attrs["epsilon"],
        "useRMSNorm": node.op == "rms_norm",
    }
    if given := scale or bias:  # either is ignored without the other
        for name, value, default in (("gamma", scale, 1), ("beta", bias, 0)):
            parameters[name] = storage_weights(value) if value else Weights.of(np.full(given.size, default, np.float32))
    out.define(node.output, out.add("LayerNorm", ("LayerNorm", parameters), out.plain(x)))
