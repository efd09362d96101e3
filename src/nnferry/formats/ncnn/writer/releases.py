"""The releases of ncnn that brought what a file may use."""

from __future__ import annotations

from collections.abc import Sequence

from nnferry.backend.gaps import Gap, is_within, needed_release
from nnferry.backend.legalize import expand
from nnferry.formats.ncnn import OLDEST_RELEASE
from nnferry.formats.ncnn.writer.net import Layer
from nnferry.ir import Builder, Graph, Node
from nnferry.options import Release, format_release
from nnferry.support.refusals import refusal

EXPRESSIONS: Release = (1, 0, 20250428)
BATCHES: Release = (1, 0, 20261020)
_SHRINK_DROPS_NAN: Release = (1, 0, 20260114)


def _selects_floats(node: Node) -> bool:
    return node.op == "where" and node.output.is_float and not all(x.is_constant for x in node.operands[1:])


def _note_nan(b: Builder, node: Node) -> None:
    b.note(f"before ncnn {format_release(_SHRINK_DROPS_NAN)}, a NaN may leak from the side that a choice does not take")


GAPS = [
    Gap((1, 0, 20240820), lambda node: node.op == "rms_norm", expand),
    Gap((1, 0, 20260114), lambda node: node.op == "attention", expand),
    Gap(_SHRINK_DROPS_NAN, _selects_floats, _note_nan),
]


def oldest_release(graph: Graph, layers: Sequence[Layer], wanted: Release | None) -> Release:
    """Batches and expressions show only in the layers, and have no way round."""
    needs = [(*need, layer.source) for layer in layers for need in _needs(layer)]
    if wanted and (newer := [need for need in needs if need[0] > wanted]):
        raise refusal(
            f"ncnn {format_release(wanted)} cannot run",
            [(f"{what}, which needs {format_release(release)}", source) for release, what, source in newer],
            "pin the shapes with --input, with a batch of 1, or ask for a newer runtime",
        )
    of_nodes = needed_release(graph, [gap for gap in GAPS if is_within(wanted, gap.closed_in)], OLDEST_RELEASE)
    return max([of_nodes, *(release for release, _, _ in needs)])


def _needs(layer: Layer) -> list[tuple[Release, str]]:
    batch = layer.tops[0].batch
    moves_batch = layer.type == "Reshape" and not layer.settings.keys().isdisjoint((12, 13))
    if moves_batch or (isinstance(batch, int) and batch > 1):
        return [(BATCHES, "a batch")]
    has_expression = any(isinstance(item, str) for item in layer.settings.values())
    return [(EXPRESSIONS, "a formula for a dynamic size")] if has_expression else []
