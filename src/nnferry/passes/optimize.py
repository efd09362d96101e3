"""The target-independent optimisation that every model goes through after reading."""

from __future__ import annotations

from functools import partial

from nnferry.ir import Graph
from nnferry.passes import (
    algebra,
    fold_affine,
    fold_padding,
    free_layout,
    fuse_attention,
    fuse_gates,
    fuse_linear,
    fuse_norms,
    fuse_recurrent,
    image_input,
    simplify,
)
from nnferry.passes.layout import optimize_layout
from nnferry.passes.rewrite import Rules, rewrite
from nnferry.passes.sequence import Pass, run_passes
from nnferry.passes.share_tables import share_tables
from nnferry.passes.size_arithmetic import rebuild_size_arithmetic

_FUSIONS = Rules(
    simplify.RULES,
    algebra.RULES,
    fuse_norms.RULES,
    fuse_gates.RULES,
    fuse_attention.RULES,
    fuse_linear.RULES,
    fuse_recurrent.RULES,
    fold_padding.RULES,
    fold_affine.RULES,
    image_input.RULES,
    free_layout.RULES,
)


_PASSES = [
    Pass("rebuild size arithmetic", rebuild_size_arithmetic),
    # Patterns show only once duplicates are shared and a channels-last source's transposes have cancelled.
    Pass("simplify", simplify.simplify),
    Pass("free the layout", partial(rewrite, rule=free_layout.BEFORE_LAYOUT)),
    Pass("optimize layout", optimize_layout),
    Pass("fuse", lambda graph: simplify.simplify(graph, _FUSIONS)),
    Pass("share tables", share_tables),
]


def optimize(graph: Graph) -> None:
    run_passes(graph, _PASSES)
