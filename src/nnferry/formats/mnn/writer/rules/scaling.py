"""A multiplication and an addition for each channel, which Scale does in one pass over a packed tensor."""

from __future__ import annotations

import numpy as np

from nnferry.formats.mnn.writer.emitter import TARGET, Emitter
from nnferry.formats.mnn.writer.nc4hw4 import is_per_channel, is_scalar
from nnferry.formats.mnn.writer.storage_types import carried_weights
from nnferry.ir import Builder, Node, TensorType, Value, op
from nnferry.passes.rewrite import Rules

RULES = Rules()


@op(
    "mnn.scale",
    evaluate=lambda x, factor, shift: x * (1 if factor is None else factor) + (0 if shift is None else shift),
)
def scale(x: Value, factor: Value | None = None, shift: Value | None = None) -> TensorType:
    """Both are constants, with one number or one for each channel."""
    return x.type


def _by_constant(node: Node) -> tuple[Value, Value] | None:
    for x, constant in (node.inputs, node.inputs[::-1]):
        is_image = x.is_float and x.rank == 4 and isinstance(x.shape[1], int) and node.output.shape == x.shape
        if is_image and constant.is_constant and (is_scalar(constant) or is_per_channel(constant, x)):
            return x, constant
    return None


@RULES.on("mul", "add")
def fuse_scale(b: Builder, node: Node) -> list[Value] | None:
    if (found := _by_constant(node)) is None:
        return None
    x, constant = found
    if node.op == "add" and (inner := x.only_made_by("mnn.scale")) and inner.inputs[2] is None:
        return b.apply("mnn.scale", *inner.inputs[:2], constant)
    if node.op == "add" and (inner := x.only_made_by("mul")) and (product := _by_constant(inner)):
        return b.apply("mnn.scale", *product, constant)
    if is_scalar(constant):
        return None
    return b.apply("mnn.scale", x, constant) if node.op == "mul" else b.apply("mnn.scale", x, None, constant)


@TARGET.emits("mnn.scale")
def emit_scale(out: Emitter, node: Node) -> None:
    x, factor, shift = node.inputs
    if not out.is_packed(x) and not all(user.op == "conv" for user in node.output.users):
        tensor = out.plain(x)
        for operation, constant in (("MUL", factor), ("ADD", shift)):
            tensor = tensor if constant is None else out.binary(operation, tensor, out.plain(constant))
        out.define(node.output, tensor)
        return
    parameters = {"channels": x.shape[1]}
    for name, constant, default in (("scaleData", factor, 1), ("biasData", shift, 0)):
        if constant is None or is_scalar(constant):
            parameters[name] = np.full(x.shape[1], default if constant is None else constant.scalar(), np.float32)
        else:
            parameters[name] = carried_weights(constant)
    out.define(node.output, out.add("Scale", ("Scale", parameters), out.packed(x)), packed=True)
