"""Counted loops that stack a result from each iteration, built on the IR's plain `while`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from nnferry.ir import BOOL, INT64, Builder, Dim, DType, Node, Operand, Sym, Value, dims
from nnferry.ops.control import loop
from nnferry.ops.movement import reshape_to
from nnferry.ops.slicing import END, slice_axis
from nnferry.support.record import Record

# (builder, iteration number, carried values) -> (whether to go on or None, next carried values, values to stack)
ScanBody = Callable[[Builder, Value, list[Value]], "tuple[Operand | None, Sequence[Value], Sequence[Value]]"]


class _Stack(Record):
    """The loop variables that collect one result of each iteration.

    A filler goes first, because runtimes mishandle empty loop variables. Where only the body knows a result's sizes,
    the elements are collected flat, and a second variable carries the shape out.
    """

    dtype: DType
    shape: tuple[Dim | None, ...]  # of one result; None for a size that is unknown outside the loop

    @property
    def is_flat(self) -> bool:
        return None in self.shape or 0 in self.shape

    def start(self, b: Builder) -> list[Value]:
        zero = b.value(0, self.dtype)
        if self.is_flat:
            return [b.flatten(zero), b.value([0 if size is None else size for size in self.shape], INT64)]
        return [b.broadcast_to(zero, [1, *self.shape])]

    def push(self, b: Builder, variables: Sequence[Value], item: Value) -> list[Value]:
        if self.is_flat:
            return [b.concat(variables[0], b.flatten(item), axis=0), b.shape(item)]
        return [b.concat(variables[0], b.unsqueeze(item, axes=[0]), axis=0)]

    def finish(self, b: Builder, variables: Sequence[Value], count: Dim | Value) -> Value:
        items = slice_axis(b, variables[0], 0, 1)
        if isinstance(count, Value) and not self.is_flat:
            return items
        sizes = [b.gather(variables[1], axis, axis=0) if size is None else size for axis, size in enumerate(self.shape)]
        return b.reshape(items, [count, *sizes])


class _StacksChangedError(Exception):
    """The body's results are not those for which the loop was set up."""

    def __init__(self, stacks: list[_Stack]) -> None:
        self.stacks = stacks


def scan(
    b: Builder, trips: Operand | None, initial: Sequence[Operand], body: ScanBody, *, condition: Operand = True
) -> tuple[list[Value], list[Value]]:
    """Run the body at most `trips` times (None: no limit), while `condition` and then the body's own one hold.

    Gives the last carried values, and the body's other results stacked along a new first axis. The iteration number
    is an int64 scalar. The body may use outer values, and may be called several times to settle its types.
    """
    limit = None if trips is None else _limit(b, trips)
    flag = b.reshape(b.value(condition, BOOL), [])
    start = [b.value(value) for value in initial]
    if flag.scalar() is True and limit == 1:
        _, carried, items = body(b, b.value(0), start)
        return list(carried), [b.unsqueeze(item, axes=[0]) for item in items]
    first_inner_symbol = dims.fresh()
    stacks: list[_Stack] | None = None
    runs_to_limit = flag.scalar() is True

    def step(b: Builder, variables: list[Value]) -> tuple[Operand, list[Value]]:
        nonlocal runs_to_limit
        index, *rest = variables
        proceed, carried, items = body(b, index, rest[: len(start)])
        confirmed = _confirmed_stacks(stacks, items, first_inner_symbol)
        proceed = b.reshape(b.value(True if proceed is None else proceed, BOOL), [])
        runs_to_limit = flag.scalar() is True and proceed.scalar() is True
        results = [b.add(index, 1), *carried]
        for stack, own, item in zip(confirmed, _shared_out(confirmed, rest[len(start) :]), items, strict=True):
            results += stack.push(b, own, item)
        return _may_run(b, proceed, results[0], limit), results

    while True:
        # The first build only finds what is stacked, which even a loop that never runs must know.
        enter = True if stacks is None else _may_run(b, flag, b.value(0), limit)
        fillers = [value for stack in stacks or () for value in stack.start(b)]
        try:
            done, *results = loop(b, enter, [0, *start, *fillers], step)
            break
        except _StacksChangedError as change:
            stacks = change.stacks
    assert stacks is not None
    count = dims.maximum(limit, 0) if runs_to_limit and isinstance(limit, int | Sym) else done
    pairs = zip(stacks, _shared_out(stacks, results[len(start) :]), strict=True)
    return results[: len(start)], [stack.finish(b, own, count) for stack, own in pairs]


def _confirmed_stacks(stacks: list[_Stack] | None, items: Sequence[Value], first_inner_symbol: Sym) -> list[_Stack]:
    """The stacks, if they fit what the body gives. Otherwise the loop must be built again."""
    found = [_Stack(x.dtype, tuple(_outer_size(size, first_inner_symbol) for size in x.shape)) for x in items]
    if stacks is None:
        raise _StacksChangedError(found)
    if (widened := _widened(stacks, found)) != stacks:
        raise _StacksChangedError(widened)
    return stacks


def _limit(b: Builder, trips: Operand) -> Dim | Value | None:
    """Exporters write "no limit" as the largest integer, which targets without int64 could not hold."""
    if not isinstance(trips, int | Sym):
        value = b.cast(reshape_to(b, b.value(trips), []), dtype=INT64)
        known = value.elements()[0]
        if known is None:
            return value
        trips = known
    assert isinstance(trips, int | Sym)
    return None if isinstance(trips, int) and trips >= END else trips


def _may_run(b: Builder, flag: Value, index: Value, limit: Dim | Value | None) -> Value:
    if limit is None or flag.scalar() is False:
        return flag
    return b.less(index, limit) if flag.is_constant else b.logical_and(flag, b.less(index, limit))


def _outer_size(size: Dim, first_inner_symbol: Sym) -> Dim | None:
    """Unnamed symbols sort by age, so those made inside the body are easy to tell."""
    is_outer = all(symbol.name or symbol.key < first_inner_symbol.key for symbol in dims.symbols_in(size))
    return size if is_outer else None


def _widened(stacks: Sequence[_Stack], found: Sequence[_Stack]) -> list[_Stack]:
    return [
        _Stack(new.dtype, tuple(a if a == b else None for a, b in zip(old.shape, new.shape, strict=True)))
        for old, new in zip(stacks, found, strict=True)
    ]


def _shared_out(stacks: Sequence[_Stack], variables: Sequence[Value]) -> list[list[Value]]:
    remaining = iter(variables)
    return [[next(remaining) for _ in range(2 if stack.is_flat else 1)] for stack in stacks]


def stacking_concats(node: Node) -> dict[int, Node]:
    """The variables of a `while` that only grow by one row in each iteration, each with the concat that grows it.

    A target whose loops stack results themselves can use that instead, in linear time.
    """
    body = node.attrs["body"]
    found = {}
    for position, (before, after) in enumerate(zip(body.inputs, body.outputs[1:], strict=False)):
        concat = after.made_by("concat")
        if concat and concat.attrs["axis"] == 0 and concat.inputs[:-1] == [before] and concat.input(1).shape[0] == 1:
            found[position] = concat
    return {position: c for position, c in found.items() if len(c.input(0).uses) == len(c.output.uses) == 1}


def doubling(
    b: Builder, size: Dim, initial: Sequence[Value], step: Callable[[Builder, Value, list[Value]], Sequence[Value]]
) -> list[Value]:
    """Apply `step` with the int64 distances 1, 2, 4... below `size`. It is a loop only if the size is dynamic."""
    if isinstance(size, int):
        for power in range(max(size - 1, 0).bit_length()):
            initial = step(b, b.value(1 << power), list(initial))
        return list(initial)

    def body(b: Builder, variables: list[Value]) -> tuple[Value, list[Value]]:
        distance, *carried = variables
        results = zip(step(b, distance, carried), initial, strict=True)
        doubled = b.mul(distance, 2)
        return b.less(doubled, size), [doubled, *(b.reshape(new, list(old.shape)) for new, old in results)]

    return loop(b, b.less(1, size), [1, *initial], body)[1:]
