"""Layer and instance normalisation."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from nnferry.backend.target import Kernels
from nnferry.formats.onnx.writer.emitter import Emitter, Input
from nnferry.formats.onnx.writer.operands import FLOATS, SINGLE
from nnferry.ir import Builder, Dim, Node, Shape, Value
from nnferry.ops.norms import scale_and_shift
from nnferry.ops.windows import static
from nnferry.passes.adapters import permuted
from nnferry.passes.rewrite import Rules

KERNELS: Kernels[Emitter] = Kernels()
RULES = Rules()


def _parameter_shape(node: Node) -> Shape | None:
    """The shape with which a native norm's scale and bias broadcast, if the node's axes allow for one."""
    x = node.input(0)
    axes = sorted(node.attrs["axes"])
    if not axes or axes != list(range(axes[0], x.rank)) or node.output.shape != x.shape:
        return None
    options = [x.shape[axes[0] :]]
    if axes[0] == 2 and x.dtype in SINGLE:
        options.append((x.shape[1], *[1] * len(axes)))
    known = [shape for shape in options if all(isinstance(size, int) and size for size in shape)]
    fitting = [shape for shape in known if all(_fits(value, shape) for value in node.inputs[1:])]
    return min(fitting, key=lambda shape: math.prod(static(shape)), default=None)


def _fits(value: Value | None, shape: Shape) -> bool:
    if value is None:
        return True
    own = _significant(value.shape)
    wanted = _significant(shape)
    return own == wanted or (value.is_constant and not own)


def _significant(shape: Sequence[Dim]) -> list[Dim]:
    """Without the leading ones, which broadcasting implies."""
    return list(itertools.dropwhile(lambda size: size == 1, shape))


@KERNELS.emits("layer_norm", types=FLOATS, when=lambda node: _parameter_shape(node) is not None)
def layer_norm(out: Emitter, node: Node) -> None:
    x = node.input(0)
    scale = node.optional_input(1)
    bias = node.optional_input(2)
    first = min(node.attrs["axes"])
    epsilon = float(node.attrs["epsilon"])
    shape = _parameter_shape(node)
    assert shape is not None
    per_channel = len(shape) > x.rank - first
    sizes = list(static(shape[:1] if per_channel else shape))

    def parameter(value: Value | None, default: int) -> Input:
        if value is None or (value.is_constant and value.size == 1):
            return np.full(sizes, default if value is None else value.scalar(), x.dtype)
        if list(value.shape) == sizes:
            return value
        return value.array().reshape(sizes) if value.is_constant else out.step("Reshape", value, sizes)

    if per_channel:
        out.result(node, "InstanceNormalization", x, parameter(scale, 1), parameter(bias, 0), epsilon=epsilon)
    else:
        shift = bias and parameter(bias, 0)
        out.result(node, "LayerNormalization", x, parameter(scale, 1), shift, axis=first - x.rank, epsilon=epsilon)


@RULES.on("layer_norm")
def fit_layer_norm(b: Builder, node: Node) -> Value | Sequence[Value] | None:
    """Bring the axes last, and apply afterwards a scale and bias that vary along other axes."""
    x = node.input(0)
    scale = node.optional_input(1)
    bias = node.optional_input(2)
    axes = sorted(node.attrs["axes"])
    perm = [*(axis for axis in range(x.rank) if axis not in axes), *axes]
    if perm != sorted(perm):
        return permuted(b, node, perm)
    if (scale is None and bias is None) or _parameter_shape(node) is not None:
        return None
    return scale_and_shift(b, b.layer_norm(x, **node.attrs), scale, bias)
