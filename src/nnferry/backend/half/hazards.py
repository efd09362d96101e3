"""What the constants and sizes alone show that float16 cannot compute."""

from __future__ import annotations

import math
from collections.abc import Iterator

from nnferry.backend.half.integer_products import integer_layer
from nnferry.backend.half.limits import LARGEST_EXACT_INTEGER, magnitude
from nnferry.backend.half.masks import huge_constants, reach
from nnferry.ir import OPS, Graph, Node, Value
from nnferry.passes.algebra import feeds_a_threshold

# Positions are fractions of the whole side, and have 11 bits.
WIDEST_SAMPLED = {"grid_sample": 32, "roi_align": 256}

_ARITHMETIC = ("add", "sub", "mul", "div")
_SMALLEST_FACTOR = 2.0**-20  # it has 4 bits left
_IGNORING_THE_LOWEST = (("softmax", 0), ("attention", 3), ("reduce_max", 0), ("max_pool", 0), ("arg_max", 0))


def find_hazards(graph: Graph, saturates: bool) -> list[str]:
    """The first of each kind."""
    kinds = (_huge_operands(graph, saturates), _tiny_factors(graph), _large_integers(graph), _fine_positions(graph))
    return [cause for kind in kinds if (cause := next(kind, None))]


def layer_name(node: Node) -> str:
    return node.source or node.output.name or node.op


def _huge_operands(graph: Graph, saturates: bool) -> Iterator[str]:
    for value in huge_constants(graph):
        for user in value.users:
            stays_a_mask = (saturates or user.op != "mul") and reach(value, _IGNORING_THE_LOWEST)[1]
            if user.op in _ARITHMETIC and not stays_a_mask:
                yield f"{layer_name(user)} has the constant {magnitude(value.array()):.3g}, beyond float16's 65504"


def _tiny_factors(graph: Graph) -> Iterator[str]:
    for node in graph.all_nodes():
        if node.op in ("mul", "div") and node.output.is_float:
            for number in filter(None, (value.scalar() for value in node.operands)):
                if abs(number) < _SMALLEST_FACTOR:
                    yield f"{layer_name(node)} has the factor {number:.3g}, which vanishes in float16"


def _large_integers(graph: Graph) -> Iterator[str]:
    for node in graph.all_nodes():
        if node.op == "round" and integer_layer(node):
            yield f"{layer_name(node)} sums products of integers, and float16 is exact only up to 2048"
        elif node.op == "cast" and node.output.is_float:
            largest = _largest_position(node.input(0))
            if largest > LARGEST_EXACT_INTEGER and _is_rounded_soon(node.output):
                yield f"{layer_name(node)} has positions up to {largest:,} as floats, which are exact only up to 2048"


def _is_rounded_soon(x: Value) -> bool:
    return feeds_a_threshold(x) or any(user.op in _ARITHMETIC and feeds_a_threshold(user.output) for user in x.users)


def _largest_position(x: Value) -> int:
    """0 unless the integers are positions along an axis of known size."""
    node = x.producer
    if node is None or x.is_float:
        return 0
    if node.op in ("arg_max", "arg_min", "top_k"):
        size = node.input(0).shape[node.attrs["axis"]]
        return size - 1 if isinstance(size, int) else 0
    if node.op == "cast" or OPS[node.op].moves_data:
        return _largest_position(node.input(0))
    if node.op in ("mod", "fmod", "div", "floor_div") and (divisor := abs(node.input(1).scalar() or 0)):
        largest = _largest_position(node.input(0))
        return int(min(largest, divisor - 1) if "mod" in node.op else largest // divisor)
    return 0


def widest_side(node: Node) -> float:
    return max(size if isinstance(size, int) else math.inf for size in node.input(0).shape[2:])


def _fine_positions(graph: Graph) -> Iterator[str]:
    for node in graph.all_nodes():
        if node.op in WIDEST_SAMPLED and WIDEST_SAMPLED[node.op] < (side := widest_side(node)) < math.inf:
            yield f"{layer_name(node)} samples between {side:,} pixels, for which float16's positions are too coarse"
