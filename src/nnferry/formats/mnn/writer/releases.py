"""What older releases of MNN lack or get wrong, and the way round each.

These were found on 3.0, 3.1, 3.2, 3.4, 3.5 and 3.6.0. A fault of 3.2 counts as mended only in 3.4.
"""

from __future__ import annotations

from collections.abc import Sequence

from nnferry.backend.int8.regions import is_quantized
from nnferry.backend.legalize import expand
from nnferry.backend.target import Predicate
from nnferry.errors import UnsupportedError
from nnferry.formats.mnn.writer.ops.pooling import POOLS
from nnferry.formats.mnn.writer.ops.recurrent import recurrent
from nnferry.formats.mnn.writer.rules.limits import MAX_RANK, pad_with_neutral
from nnferry.ir import BOOL, Builder, Graph, Node, Value, dims
from nnferry.ops import REDUCTIONS
from nnferry.options import Release, format_release
from nnferry.passes.rewrite import Rule
from nnferry.support.record import Record

_OLDEST = (3, 0)


class _Gap(Record):
    closed_in: Release
    affects: Predicate
    avoid: Rule


def _is_gru(node: Node) -> bool:
    return node.op == "gru" or (node.op == recurrent.name and node.attributes()["kind"] == "RNNSequenceGRU")


def _compares_floats(node: Node) -> bool:
    return (node.op == "not_equal" or (node.op == "cast" and node.output.dtype == BOOL)) and node.input(0).is_float


def _by_order(b: Builder, node: Node) -> Value:
    x, y = node.operands if node.op == "not_equal" else (node.input(0), b.value(0, node.input(0).dtype))
    return b.logical_not(b.logical_and(b.greater_equal(x, y), b.greater_equal(y, x)))


def _may_reduce_nothing(node: Node) -> bool:
    """Where the data decide a size, none is a usual outcome."""
    if node.op not in REDUCTIONS:
        return False
    sizes = [node.input(0).shape[axis] for axis in node.attrs["axes"]]
    return any(
        not dims.surely_le(1, size) and not all(symbol.name for symbol in dims.symbols_in(size)) for size in sizes
    )


def _reduce_something(b: Builder, node: Node) -> Value | Sequence[Value] | None:
    return expand(b, node) if node.op == "reduce_mean" else pad_with_neutral(b, node)


def _has_every_axis(node: Node) -> bool:
    return any(value.rank == MAX_RANK for value in (*node.operands, *node.outputs))


def _refuse(what: str, release: Release) -> Rule:
    def refuse(b: Builder, node: Node) -> None:
        raise UnsupportedError(f"{what}, which needs MNN {format_release(release)}")

    return refuse


# They used their faulty integer pools whatever the scales. The way round is in `quantization.finish`.
_INTEGER_POOLS = _Gap((3, 4), lambda node: node.op in POOLS and is_quantized(node.output), lambda b, node: None)

_GAPS = (
    _INTEGER_POOLS,
    _Gap((3, 1), lambda node: node.op == "silu", expand),
    _Gap((3, 2), _compares_floats, _by_order),  # NOTEQUAL compared their bits
    _Gap((3, 4), _is_gru, expand),
    _Gap((3, 4), _may_reduce_nothing, _reduce_something),  # the result was left unwritten
    _Gap((3, 4), _has_every_axis, _refuse(f"a tensor with {MAX_RANK} axes", (3, 4))),
)


def oldest_release(graph: Graph) -> Release:
    nodes = list(graph.all_nodes())
    return max((gap.closed_in for gap in _GAPS if any(map(gap.affects, nodes))), default=_OLDEST)


def pools_integers(release: Release | None) -> bool:
    return release is None or release >= _INTEGER_POOLS.closed_in


def avoiding_gaps(release: Release | None, otherwise: Rule) -> Rule:
    gaps = [gap for gap in _GAPS if release is not None and release < gap.closed_in]

    def rule(b: Builder, node: Node) -> Value | Sequence[Value] | None:
        return next((gap.avoid for gap in gaps if gap.affects(node)), otherwise)(b, node)

    return rule if gaps else otherwise
