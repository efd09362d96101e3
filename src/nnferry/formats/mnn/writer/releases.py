"""What older releases of MNN lack or get wrong, and the way round each.

These were found on 3.0, 3.1, 3.2, 3.4, 3.5 and 3.6.0. A fault of 3.2 counts as mended only in 3.4.
"""

from __future__ import annotations

from nnferry.backend.gaps import Gap, is_within, needed_release, refuse
from nnferry.backend.int8.regions import is_quantized
from nnferry.backend.legalize import expand
from nnferry.backend.rules.empty import may_reduce_nothing, reduce_something
from nnferry.formats.mnn.writer.ops.pooling import POOLS
from nnferry.formats.mnn.writer.ops.recurrent import recurrent
from nnferry.formats.mnn.writer.rules.limits import MAX_RANK
from nnferry.ir import BOOL, Builder, Graph, Node, Value
from nnferry.ops.quantization import is_centered, stored_form
from nnferry.options import Release

_OLDEST = (3, 0)


def _is_gru(node: Node) -> bool:
    return node.op == "gru" or (node.op == recurrent.name and node.attributes()["kind"] == "RNNSequenceGRU")


def _compares_floats(node: Node) -> bool:
    return (node.op == "not_equal" or (node.op == "cast" and node.output.dtype == BOOL)) and node.input(0).is_float


def _by_order(b: Builder, node: Node) -> Value:
    x, y = node.operands if node.op == "not_equal" else (node.input(0), b.value(0, node.input(0).dtype))
    return b.logical_not(b.logical_and(b.greater_equal(x, y), b.greater_equal(y, x)))


def _has_every_axis(node: Node) -> bool:
    return any(value.rank == MAX_RANK for value in (*node.operands, *node.outputs))


def _was_faulty_on_integers(node: Node) -> bool:
    """They used their faulty pools whatever the scales, and crashed or erred on weights with a zero point."""
    if node.op != "conv":
        return node.op in POOLS
    data, params = stored_form(node.input(1)) or (None, None)
    return data is not None and params is not None and not is_centered(data, params)


# The way round is `may_run_on_integers`.
_INTEGER_KERNELS = Gap(
    (3, 4), lambda node: _was_faulty_on_integers(node) and is_quantized(node.output), lambda b, node: None
)

GAPS = (
    _INTEGER_KERNELS,
    Gap((3, 1), lambda node: node.op == "silu", expand),
    Gap((3, 2), _compares_floats, _by_order),  # NOTEQUAL compared their bits
    Gap((3, 4), _is_gru, expand),
    Gap((3, 4), may_reduce_nothing, reduce_something),  # the result was left unwritten
    Gap((3, 4), _has_every_axis, refuse(f"a tensor with {MAX_RANK} axes, which needs MNN 3.4")),
)


def oldest_release(graph: Graph) -> Release:
    return needed_release(graph, GAPS, _OLDEST)


def may_run_on_integers(oldest: Release | None, node: Node) -> bool:
    return is_within(oldest, _INTEGER_KERNELS.closed_in) or not _was_faulty_on_integers(node)
