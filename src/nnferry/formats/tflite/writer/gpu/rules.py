"""Exact equivalents of what the accelerator refuses or gets wrong."""

from __future__ import annotations

from collections.abc import Sequence

from nnferry.backend.legalize import expand
from nnferry.backend.rules.unroll import unroll
from nnferry.backend.target import Kernels, Target
from nnferry.formats.tflite.writer import target as litert
from nnferry.formats.tflite.writer.emitter import Emitter
from nnferry.formats.tflite.writer.gpu import ranks
from nnferry.formats.tflite.writer.operands import direct, is_float
from nnferry.formats.tflite.writer.rules.int32 import rank_limit
from nnferry.ir import Builder, Node, Value
from nnferry.passes.rewrite import Rules

UNROLLING = unroll()
_RULES = Rules()
_KERNELS: Kernels[Emitter] = Kernels()


@_RULES.on("leaky_relu")
def expand_steep_leaky_relu(b: Builder, node: Node) -> Value | None:
    """Its kernel takes the larger of x and the product."""
    (x,) = node.operands
    slope = node.attrs["slope"]
    return None if 0 < slope <= 1 else b.add(b.relu(x), b.mul(b.minimum(x, 0), slope))


@_RULES.on("cumsum")
def expand_cumsum_options(b: Builder, node: Node) -> Value | Sequence[Value] | None:
    """Its kernel ignores them."""
    return expand(b, node) if node.attrs["exclusive"] or node.attrs["reverse"] else None


@_RULES.on("pad")
def convert_pad_to_concat(b: Builder, node: Node) -> Value | Sequence[Value] | None:
    """It pads with zeros whatever the fill, and merges a pad into a pool, which then leaves those zeros out."""
    fill = node.optional_input(2)
    is_misread = (fill is not None and fill.scalar() != 0) or any(
        user.op.endswith("pool") for user in node.output.users
    )
    return expand(b, node) if is_misread and node.attrs["mode"] == "constant" and node.output.type.is_static else None


@_RULES.on("log_softmax", "arg_min")
def expand_missing_op(b: Builder, node: Node) -> Value | Sequence[Value] | None:
    return expand(b, node)


_KERNELS.emits("exp", "log", "pow", "rsqrt", when=is_float)(direct)

BEFORE_LAYOUT = Rules(litert.BEFORE_LAYOUT)
TARGET = Target(
    "TFLite",
    Rules(UNROLLING, litert.rules_for(rank_limit, _RULES), ranks.RULES),
    Kernels(_KERNELS, litert.TARGET.kernels),
)
