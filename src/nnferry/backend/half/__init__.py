"""Forms that hold up when a runtime computes in float16, and notes on what cannot."""

from __future__ import annotations

from collections.abc import Callable

from nnferry.backend.half import integer_products, norms
from nnferry.backend.half.hazards import find_hazards
from nnferry.backend.half.masks import shrink_masks
from nnferry.ir import Graph
from nnferry.passes.rewrite import Rules, rewrite

_RULES = Rules(norms.RULES, integer_products.RULES)


def prepare_for_half_precision(graph: Graph, warning: Callable[[str], str], saturates: bool) -> None:
    """What can be told from the constants and sizes alone. `warning` words a note, given its cause."""
    shrink_masks(graph)
    rewrite(graph, _RULES)
    for cause in find_hazards(graph, saturates):
        graph.note(warning(cause))
