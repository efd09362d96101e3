"""Keep tensors that turn out empty, such as the boxes of an image with none, away from onert's arithmetic.

It broadcasts a size of 0 against 1 to 1, which invents a row, and its reductions crash. So each such node runs in a
branch. An input is never empty, because onert cannot bind one.
"""

from __future__ import annotations

import functools

from nnferry.backend.rules.empty import neutral_element
from nnferry.ir import Builder, Dim, Graph, Node, Shape, Sym, Value, dims
from nnferry.ir.graph import CONTROL_FLOW
from nnferry.ir.op import CHANNELS_LAST
from nnferry.ops import REDUCTIONS, RESHAPES
from nnferry.ops.control import branch
from nnferry.passes.rewrite import reapply, replace

_TAKE_EMPTY = {"shape", *RESHAPES, "cast", "identity", "concat", "gather", "range", "broadcast_to", *CONTROL_FLOW}
_TRIAL_SIZES = (1, 2, 3, 2**16)  # x[1:] is empty at the smallest size, and x[-2:1] at large ones
_CHOOSE_SIZES = ("range", "gather", "slice", "tile", "broadcast_to", *CONTROL_FLOW)


def guard_empty_operands(graph: Graph) -> bool:
    """Tells whether there was any size to guard against."""
    maybe_zero: set[Dim] = set()
    given = {symbol for value in graph.inputs for size in value.shape for symbol in dims.symbols_in(size)}
    _guard_graph(graph, given, maybe_zero)
    return bool(maybe_zero)


def _guard_graph(graph: Graph, given: set[Sym], maybe_zero: set[Dim]) -> None:
    """`maybe_zero` collects the sizes that may be 0."""
    for node in list(graph):
        sizes = dict.fromkeys(size for value in node.operands for size in value.shape)
        at_risk = [size for size in sizes if size in maybe_zero]
        for subgraph in node.subgraphs:
            variables = (size for value in subgraph.inputs for size in value.shape if size not in sizes)
            maybe_zero.update(size for size in variables if _can_be_zero(size, given))
            _guard_graph(subgraph, given, maybe_zero)
        if (at_risk or node.op in _CHOOSE_SIZES) and CHANNELS_LAST not in node.attrs:  # a window needs an image
            made = (size for value in node.outputs for size in value.shape if size not in sizes)
            maybe_zero.update(size for size in made if _can_be_zero(size, given))
        if at_risk and node.op not in _TAKE_EMPTY:
            _guard(Builder(graph, node, source=node.source), node, at_risk)


def _can_be_zero(size: Dim, given: set[Sym]) -> bool:
    if isinstance(size, int) or dims.surely_le(1, size):
        return False
    return not dims.symbols_in(size) <= given or any(_at(size, trial) <= 0 for trial in _TRIAL_SIZES)


def _at(size: Dim, trial: int) -> int:
    return dims.substitute(size, lambda symbol: trial)


def _guard(b: Builder, node: Node, at_risk: list[Dim]) -> None:
    shapes = _result_shapes(node)
    if shapes is not None:
        results = branch(
            b,
            b.greater(functools.reduce(b.minimum, [_read(b, node, size) for size in at_risk]), 0),
            lambda b: reapply(b, node),
            lambda b: [b.broadcast_to(_filler(b, node), list(shape)) for shape in shapes],
        )
        replace(node, results)


def _read(b: Builder, node: Node, size: Dim) -> Value:
    x = next(x for x in node.operands if size in x.shape)
    return b.gather(b.shape(x), x.shape.index(size), axis=0)


def _result_shapes(node: Node) -> list[Shape] | None:
    """In terms of the operands' sizes, if those decide them."""
    scratch = Graph()
    operands = [x if x is None or x.is_constant else scratch.add_input(x.type) for x in node.inputs]
    shapes = [result.shape for result in reapply(Builder(scratch), node, *operands)]
    scratch.discard()
    known = {symbol for value in scratch.inputs for size in value.shape for symbol in dims.symbols_in(size)}
    return shapes if all(dims.symbols_in(size) <= known for shape in shapes for size in shape) else None


def _filler(b: Builder, node: Node) -> Value:
    """What every element of the result is, if it has any."""
    if node.op in REDUCTIONS:
        return neutral_element(node)
    fill = node.optional_input(2) if node.op == "pad" else None
    return fill or b.value(0, node.output.dtype)
