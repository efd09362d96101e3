"""Forms that hold up when a runtime computes in float16, and notes on what cannot."""

from __future__ import annotations

from nnferry.backend.half import integer_products, norms
from nnferry.backend.half.hazards import find_hazards
from nnferry.backend.half.masks import shrink_masks
from nnferry.ir import Graph
from nnferry.options import HalfPrecision
from nnferry.passes.rewrite import Rules, rewrite

_RULES = Rules(norms.RULES, integer_products.RULES)


def prepare_for_half_precision(graph: Graph, half: HalfPrecision) -> None:
    """What can be told from the constants and sizes alone."""
    shrink_masks(graph)
    rewrite(graph, _RULES)
    for cause in find_hazards(graph, half.saturates):
        graph.note(half.warning(cause))
