"""Matrix products, and attention."""

from __future__ import annotations

from nnferry.backend.target import Kernels
from nnferry.formats.ncnn.writer import weights
from nnferry.formats.ncnn.writer.emitter import Emitter
from nnferry.formats.ncnn.writer.formulas import Formula
from nnferry.formats.ncnn.writer.layout import Layout
from nnferry.formats.ncnn.writer.net import Settings
from nnferry.formats.ncnn.writer.quantization import IntegerLayer
from nnferry.ir import FLOAT32, Builder, Node, Value, dims
from nnferry.ops.movement import reshape_to, with_rank
from nnferry.ops.quantization import is_stored, real_weights, stored_form
from nnferry.passes.rewrite import Rules, reapply

KERNELS: Kernels[Emitter] = Kernels()
RULES = Rules()

_MOST_COPIES = 4
_ONE_ROW = 4  # how Gemm's C broadcasts


@RULES.on("linear")
def share_repeated_weights(b: Builder, node: Node) -> Value | None:
    """Each layer has its own copy, so the steps of a loop that is written out multiply by one constant instead."""
    x, weight, *bias = node.operands
    data = (stored_form(weight) or (weight,))[0]
    if max(len(weight.uses), len(data.uses)) <= _MOST_COPIES or x.rank < 2 or IntegerLayer.of(node):
        return None
    product = b.matmul(x, weight, transpose_y=True)
    return b.add(product, *bias) if bias else product


@KERNELS.emits("linear", when=lambda node: is_stored(node.input(1)))
def linear(out: Emitter, node: Node) -> None:
    weight, bias = node.input(1), node.optional_input(2)
    outputs, inputs = weight.type.static_shape
    rows = dims.product(out.layout(node).mat[:-1])
    leading = () if rows == 1 else (rows,)
    integer = IntegerLayer.of(node)
    ratios = None if integer else weights.channel_ratios(weight)
    own_bias = [bias] if bias and ratios is None else []
    x = out.view(integer.x if integer else node.input(0), out.layout(node, 0), (*leading, inputs))
    if integer or rows == 1:
        stored = [weights.tagged(weight), *map(weights.bare, own_bias)]
        y = out.add(
            "InnerProduct",
            [x],
            {0: outputs, 1: len(own_bias), 2: outputs * inputs},
            (*leading, outputs),
            weights=stored,
        )
        if integer:
            integer.complete(y, stored[1:])
    else:
        stored = [weights.tagged(weight), *(weights.tagged(real_weights(each).load()) for each in own_bias)]
        settings: Settings = {3: 1, 5: 1, 6: 1, 8: outputs, 9: inputs, 10: _ONE_ROW if own_bias else -1}
        y = out.add("Gemm", [x], settings, (rows, outputs), weights=stored)
    if ratios is not None:
        f, row = Formula(out), (1,) * len(leading) + (outputs,)
        scaled = f.mul(y, out.constant(ratios.reshape(row)))
        y = f.blob(f.add(scaled, out.view(bias, Layout(row))) if bias else scaled)
    out.result(node, y)


@KERNELS.emits("matmul", types=[FLOAT32], when=lambda node: not node.attrs["transpose_x"])
def matmul(out: Emitter, node: Node) -> None:
    out.compute(node, "MatMul", [out.aligned(node, 0), out.aligned(node, 1)], {0: node.attrs["transpose_y"]})


def _has_own_heads(node: Node) -> bool:
    is_shared = any(x.shape[:-2] != node.output.shape[:-2] for x in node.operands[:3])
    return node.output.rank in (3, 4) and not is_shared and node.attrs["scale"] != 0  # 0 would mean the usual scale


@RULES.on("attention")
def fit_attention(b: Builder, node: Node) -> Value | None:
    """The mask needs a row for each query. A fixed batch counts as more heads, since old releases have none."""
    if not _has_own_heads(node):
        return None
    query, key, value, *masks = node.operands
    *heads, queries, _ = node.output.shape
    is_merged = len(heads) == 2 and isinstance(heads[0], int) and heads[0] > 1
    for mask in masks:
        mask = with_rank(b, mask, query.rank)
        leading = heads if is_merged and set(mask.shape[:-2]) != {1} else mask.shape[:-2]
        if (wanted := (*leading, queries, key.shape[-2])) != mask.shape:
            return reapply(b, node, query, key, value, b.broadcast_to(mask, list(wanted)))[0]
    if not is_merged:
        return None
    merged = [reshape_to(b, x, [dims.product(x.shape[:-2]), *with_rank(b, x, 2).shape[-2:]]) for x in node.operands]
    return reshape_to(b, reapply(b, node, *merged)[0], node.output.shape)


@KERNELS.emits("attention", when=_has_own_heads)
def attention(out: Emitter, node: Node) -> None:
    bottoms = [out.aligned(node, position) for position in range(len(node.operands))]
    settings: Settings = {5: len(bottoms) > 3, 6: float(node.attrs["scale"])}
    out.compute(node, "SDPA", bottoms, settings)
