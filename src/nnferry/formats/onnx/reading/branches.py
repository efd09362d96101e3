"""Choosing between two sides whose results may be sequences, or may differ in rank.

The IR needs fixed ranks, yet exporters write "squeeze this axis if its size is 1" as an If. The walk then makes each
side out of one branch and everything that follows it. A side that ONNX's own rank rules reject would stop the source
too, so leaving it out changes no answer. If both sides stand, the rest of the graph runs inside each branch.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

from nnferry.errors import Error, UnsupportedError
from nnferry.formats.onnx.reading.items import Absent, Appended, Item, Narrow, RankError, Stacked, TensorList
from nnferry.formats.onnx.reading.model import LimitError, Model
from nnferry.ir import Builder, Graph, Value, constant
from nnferry.ops.control import RankMismatchError, branch

Side: TypeAlias = "Callable[[Builder], list[Item]]"

MAX_FORKS = 32
_BLANK = constant(0)


class _NextForkError(LimitError):
    """Ends a probe, which would otherwise take exponential time."""


def tensors_in(items: Sequence[Item]) -> list[Value]:
    tensors: list[Value] = []
    for item in items:
        if isinstance(item, TensorList | Appended):
            tensors += item.tensors
        elif not isinstance(item, Absent):
            tensors.append(item if isinstance(item, Value) else item.value)
    return tensors


def structure_of(items: Sequence[Item]) -> list[Item]:
    """Equal for two lists if one's tensors can stand in for the other's."""
    return with_tensors(items, [_BLANK] * len(tensors_in(items)))


def with_tensors(items: Sequence[Item], tensors: Sequence[Value]) -> list[Item]:
    """The inverse of `tensors_in`."""
    supply = iter(tensors)

    def refill(item: Item) -> Item:
        if isinstance(item, TensorList | Appended):
            return replace(item, tensors=tuple(next(supply) for _ in item.tensors))
        if isinstance(item, Narrow | Stacked):
            return replace(item, value=next(supply))
        return item if isinstance(item, Absent) else next(supply)

    return list(map(refill, items))


@contextlib.contextmanager
def scratch(b: Builder) -> Iterator[Builder]:
    """A builder that sees the same values, for learning types without keeping any node."""
    inner = Builder(Graph(), source=b.source, parent=b)
    try:
        yield inner
    finally:
        inner.graph.discard()


def choose(b: Builder, condition: Value, sides: tuple[Side, Side]) -> list[Item]:
    """The first side's results if the condition holds, else the second's."""
    built: list[list[Item]] = []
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


def only_side_that_runs(model: Model, b: Builder, sides: tuple[Side, Side]) -> int | None:
    """The index of the one side that may run, if reading as far as the next fork shows that the other cannot."""
    if model.is_probing:
        raise _NextForkError
    for index in (1, 0):
        model.is_probing = True
        try:
            with scratch(b) as inner:
                sides[index](inner)
        except RankError as error:
            _note_dropped(b, b.source, error)
            return 1 - index
        except Error:
            continue  # that proves nothing, and the real reading will meet it again
        finally:
            model.is_probing = False
    return None


def fork(model: Model, b: Builder, condition: Value, sides: tuple[Side, Side]) -> list[Item]:
    model.forks += 1
    if model.forks > MAX_FORKS:
        raise UnsupportedError(f"{b.source}: too many ranks depend on the path taken; pin the shapes with --input")
    return choose(b, condition, sides)


def _note_dropped(b: Builder, source: str, error: RankError) -> None:
    b.note(f"one branch of {source} is left out, because the source fails whenever it is taken ({error})")
