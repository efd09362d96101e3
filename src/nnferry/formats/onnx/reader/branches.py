"""Choosing between two sides whose results may be sequences, or may differ in rank.

The IR needs fixed ranks, yet exporters write "squeeze this axis if its size is 1" as an If. The walk then makes each
side out of one branch and everything that follows it. A side that ONNX's own rank rules reject would stop the source
too, so leaving it out changes no answer. If both sides stand, the rest of the graph runs inside each branch.
"""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Collection, Iterator
from typing import TypeAlias

from nnferry.errors import Error, LimitError, UnsupportedError
from nnferry.formats.onnx.reader.body import Body
from nnferry.formats.onnx.reader.model import SourceModel
from nnferry.formats.onnx.reader.values import RankError, SourceValue, structure_of, tensors_in, with_tensors
from nnferry.ir import Builder, Dim, Graph, Sym, Value, dims
from nnferry.ir.dims import Atom
from nnferry.ops.control import RankMismatchError, branch

Side: TypeAlias = "Callable[[Builder], list[SourceValue]]"

MAX_FORKS = 32
_COMBINED: dict[str, Callable[[Dim, Dim], Dim]] = {
    "floordiv": operator.floordiv,
    "min": dims.minimum,
    "max": dims.maximum,
}


class ForkError(RankMismatchError):
    """Raised by an operator's reader, to have the rest of the graph read once for each of two bodies."""

    def __init__(self, message: str, condition: Value, bodies: tuple[Body, Body]) -> None:
        super().__init__(message)
        self.condition = condition
        self.bodies = bodies


class _NextForkError(LimitError):
    """Ends a probe, which would otherwise take exponential time."""


@contextlib.contextmanager
def _scratch(b: Builder) -> Iterator[Builder]:
    """A builder that sees the same values, for learning types without keeping any node."""
    inner = Builder(Graph(), source=b.source, parent=b)
    try:
        yield inner
    finally:
        inner.graph.discard()


def choose(b: Builder, condition: Value, sides: tuple[Side, Side]) -> list[SourceValue]:
    """The first side's results if the condition holds, else the second's."""
    built: list[list[SourceValue]] = []
    source = b.source

    def flattened(side: Side) -> Callable[[Builder], list[Value]]:
        def build(b: Builder) -> list[Value]:
            built.append(side(b))
            if len(built[0]) == len(built[-1]) and structure_of(built[0]) != structure_of(built[-1]):
                raise RankMismatchError("the length of a sequence, or whether an optional is empty, depends on data")
            return tensors_in(built[-1])

        return build

    try:
        tensors = branch(b, condition, *map(flattened, sides))
    except RankError as error:
        if condition.is_constant:
            raise
        # Sides are built in order, so the one that failed is the first without results.
        b.source = source
        results = sides[1 - len(built)](b)
        _note_dropped(b, source, error)
        return results
    return with_tensors(built[0], tensors)


def only_side_that_runs(model: SourceModel, b: Builder, condition: Value, sides: tuple[Side, Side]) -> int | None:
    """The index of the one side that may run, if reading as far as the next fork shows that the other cannot."""
    if _holds_unless_empty(b, condition):
        b.note(f"{b.source} has a fixed rank only for inputs that are not empty, so the file needs such inputs")
        return 0
    if model.is_probing:
        raise _NextForkError
    for index in (1, 0):
        model.is_probing = True
        try:
            with _scratch(b) as inner:
                sides[index](inner)
        except RankError as error:
            _note_dropped(b, b.source, error)
            return 1 - index
        except Error:
            continue  # that proves nothing, and the real reading will meet it again
        finally:
            model.is_probing = False
    return None


def fork(model: SourceModel, b: Builder, condition: Value, sides: tuple[Side, Side]) -> list[SourceValue]:
    count = model.forks = model.forks + 1
    if count > MAX_FORKS:
        raise UnsupportedError("too many ranks depend on the path taken; pin the shapes with --input").at(b.source)
    source = b.source
    try:
        return choose(b, condition, sides)
    except RankMismatchError as error:
        raise RankMismatchError(f"after {source}, {error}" if model.forks == count else str(error)) from None


def _holds_unless_empty(b: Builder, condition: Value) -> bool:
    """Is this a test such as "x[:, :1] has size 1", which only an empty input of the model can fail?"""
    while node := condition.made_by("cast", "reshape", "squeeze", "unsqueeze"):
        condition = node.input(0)
    test = condition.made_by("equal")
    if test is None or condition.size != 1:
        return False
    while b.parent is not None:
        b = b.parent
    given = {size for value in b.graph.inputs for size in value.shape}
    left, right = test.input(0).elements()[0], test.input(1).elements()[0]
    return isinstance(left, Sym) and isinstance(right, int) and _one_larger(left, given) == right


def _one_larger(size: Dim, symbols: Collection[Dim]) -> Dim:
    """The size once 1 is added to each of these symbols, so that its bounds are those for symbols of at least 1."""

    def factor(atom: Atom) -> Dim:
        whole = dims.from_atom(atom)
        if atom.kind not in _COMBINED:
            if whole in symbols:
                return whole + 1
            return whole if atom.kind == "symbol" else dims.fresh()
        return functools.reduce(_COMBINED[atom.kind], [_one_larger(argument, symbols) for argument in atom.args])

    return sum(dims.product([weight, *map(factor, atoms)]) for atoms, weight in dims.terms_of(size).items())


def _note_dropped(b: Builder, source: str, error: RankError) -> None:
    failing = error.node or source
    b.note(f"one path from {source} is left out: the source fails whenever it is taken, on a rank at {failing}")
