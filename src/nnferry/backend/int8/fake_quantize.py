"""Turn the `quantize` and `dequantize` around 8-bit activations into `fake_quantize`, which takes and gives floats.

The writers' rewrites then meet float tensors only, and `regions.form_regions` finds the integer kernels afterwards.
"""

from __future__ import annotations

from typing import Final

import numpy as np

from nnferry.ir import FLOAT32, INT8, UINT8, Builder, DType, Graph, Node, Quantization, Value
from nnferry.ops import RESHAPES, WEIGHTED
from nnferry.ops.quantization import is_stored
from nnferry.passes import fold_affine
from nnferry.passes.quantized_weights import expanded, is_incidental
from nnferry.passes.rewrite import Rules, reapply, remove_dead_nodes, rewrite
from nnferry.passes.simplify import RULES as SIMPLIFICATIONS
from nnferry.passes.simplify import simplify

# Ops whose results are elements of their data, or zeros. Rounding before them and after them comes to the same.
MOVES: Final = (
    *RESHAPES, "transpose", "concat", "split", "slice", "gather", "pad", "max_pool", "relu", "depth_to_space",
    "space_to_depth",
)  # fmt: skip
LAYERS: Final = (*WEIGHTED, "matmul")


_FLOAT_MOVES = Rules()
_LATE_INTEGERS = Rules()
_FAKE_QUANTIZE = Rules()


def data_operands(node: Node) -> list[Value]:
    """Those that one of `MOVES` takes its elements from."""
    return node.operands if node.op == "concat" else [node.input(0)]


def is_move(node: Node) -> bool:
    if node.op == "pad":
        return node.optional_input(2) is None or node.input(2).scalar() == 0
    return node.op in MOVES


def per_tensor_qparams(params: Quantization | None, dtype: DType, wanted: DType) -> Quantization | None:
    """One 8-bit scale, with its zero point in the wanted type. Both types hold the same real numbers."""
    if params is None or params.axis is not None or dtype not in (INT8, UINT8) or (params.bits or 8) != 8:
        return None
    zero = int(params.zero_point) - int(np.iinfo(dtype).min) + int(np.iinfo(wanted).min)
    return Quantization(params.scale.astype(FLOAT32), np.array(zero, wanted)) if params.scale > 0 else None


def has_quantized_layers(graph: Graph) -> bool:
    """Whether any layer reads 8-bit activations."""
    return any(node.op in LAYERS and _is_dequantized(node.input(0)) for node in graph)


def _is_dequantized(value: Value) -> bool:
    while node := value.made_by(*MOVES):
        value = node.input(0)
    node = value.made_by("dequantize")
    return node is not None and node.input(0).dtype in (INT8, UINT8) and not is_stored(value)


def prepare_quantized(graph: Graph, runtime: str) -> None:
    """For a runtime whose integers are signed, and whose kernels take biases, slopes and the like as floats only."""
    if not any(node.op in ("quantize", "dequantize") for node in graph.all_nodes()):
        return
    if has_quantized_layers(graph):
        to_fake_quantize(graph, INT8)
    note_simulated_layers(graph, runtime)
    rewrite(
        graph, lambda b, node: expanded(node.output) if is_stored(node.output) and is_incidental(node.output) else None
    )
    simplify(graph, Rules(SIMPLIFICATIONS, fold_affine.RULES))  # a bias can join its layer now that it is plain


def to_fake_quantize(graph: Graph, dtype: DType) -> None:
    """Where the integers themselves are needed, as at the interface, their op stays, next to a `fake_quantize`."""
    rewrite(graph, _FLOAT_MOVES)
    for node in [node for node in graph if node.op == "dequantize"]:
        _insert_after_dequantize(Builder(graph, node.next, source=node.source), node, dtype)
    remove_dead_nodes(graph)
    rewrite(graph, _LATE_INTEGERS)
    for node in [node for node in graph if node.op == "quantize"]:
        _insert_before_quantize(Builder(graph, node, source=node.source), node, dtype)
    simplify(graph, Rules(_FAKE_QUANTIZE, SIMPLIFICATIONS))


def _insert_after_dequantize(b: Builder, node: Node, dtype: DType) -> None:
    x = node.input(0)
    if x.is_constant or (qparams := per_tensor_qparams(node.attrs["params"], x.dtype, dtype)) is None:
        return
    uses = list(node.output.uses)
    source = x.made_by("quantize")
    if source is not None and source.attrs["params"] == node.attrs["params"]:
        real = b.cast(source.input(0), dtype=FLOAT32)
    else:
        real = node.output
    rounded = b.fake_quantize(real, qparams=qparams)
    for user, position in uses:
        user.set_input(position, rounded)


def _insert_before_quantize(b: Builder, node: Node, dtype: DType) -> None:
    x = node.input(0)
    qparams = per_tensor_qparams(node.attrs["params"], node.output.dtype, dtype)
    if qparams is not None and x.dtype == FLOAT32:
        node.set_input(0, b.fake_quantize(x, qparams=qparams))


@_FLOAT_MOVES.on("dequantize")
def dequantize_before_move(b: Builder, node: Node) -> Value | None:
    (x,) = node.operands
    params = node.attrs["params"]
    move = x.made_by(*MOVES)
    if move is None or move.op == "relu" or move.input(0).is_constant:
        return None
    if per_tensor_qparams(params, x.dtype, INT8) is None:
        return None
    data = [b.dequantize(value, params=params) for value in data_operands(move)]
    others = move.inputs[len(data) :]
    if move.op == "pad" and move.attrs["mode"] == "constant":
        fill = move.optional_input(2)
        if (fill.scalar() if fill else 0) != params.zero_point:
            return None
        others[1] = None
    position = move.outputs.index(x)
    return reapply(b, move, *data, *others)[position]


@_LATE_INTEGERS.on(*RESHAPES, "transpose")
def quantize_after_move(b: Builder, node: Node) -> Value | None:
    source = node.input(0).made_by("quantize")
    if source is None or source.attrs["params"].axis is not None:
        return None
    return reapply(b, source, reapply(b, node, source.input(0), *node.inputs[1:])[0])[0]


@_FAKE_QUANTIZE.on("fake_quantize")
def drop_repeated_fake_quantize(b: Builder, node: Node) -> Value | None:
    x = node.input(0)
    while move := x.made_by(*RESHAPES, "transpose"):
        x = move.input(0)
    first = x.made_by("fake_quantize")
    return node.input(0) if first is not None and first.attrs == node.attrs else None


def note_simulated_layers(graph: Graph, runtime: str) -> None:
    """Before lowering: name the layers whose activations no integer kernel can take, such as 16-bit ones."""
    for nested in graph.graphs():
        for node in nested:
            source = node.input(0).made_by("dequantize") if node.op in LAYERS else None
            if source is not None and not is_stored(source.output) and source.attrs["params"] is not None:
                kind = f"{source.input(0).dtype.name} activations"
                if nested is not graph:
                    kind += " in a branch or a loop"
                graph.note(f"{runtime} computes the layers with {kind} in float, and rounds as the source does")
