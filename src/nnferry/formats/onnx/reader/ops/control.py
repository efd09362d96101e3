"""If, Loop and Scan."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from nnferry.errors import LimitError, UnsupportedError
from nnferry.formats.onnx.reader.body import Body
from nnferry.formats.onnx.reader.branches import ForkError, choose
from nnferry.formats.onnx.reader.operands import axis_in, expect_integers, expect_rank_from, scalar
from nnferry.formats.onnx.reader.table import Ints, reads
from nnferry.formats.onnx.reader.values import (
    Appended,
    SourceValue,
    Stacked,
    TensorList,
    structure_of,
    tensors_in,
    with_tensors,
)
from nnferry.ir import BOOL, Builder, Dim, Shape, Value, require
from nnferry.ir.types import same_size
from nnferry.ops import loops
from nnferry.ops.control import RankMismatchError
from nnferry.ops.movement import move_axis, stack
from nnferry.ops.slicing import flip

MAX_UNROLLED_TRIPS = 1024
_CHANGING_SEQUENCE = (
    f"without a constant trip count up to {MAX_UNROLLED_TRIPS}, a sequence must keep its length, "
    "or start empty and gain one tensor of a fixed shape in each iteration"
)


@reads("If")
def conditional(b: Builder, condition: Value, *, then_branch: Body, else_branch: Body) -> list[SourceValue]:
    require(then_branch.output_count == else_branch.output_count, "its branches give different numbers of results")
    try:
        return choose(b, condition, (then_branch, else_branch))
    except RankMismatchError as error:
        fork = ForkError(error.reason, condition, (then_branch, else_branch))
        raise (fork.at(error.node) if error.node else fork) from None


@reads("Loop")
def loop(
    b: Builder, trips: Value | None, condition: Value | None, *initial: SourceValue, body: Body
) -> list[SourceValue]:
    """A loop is unrolled only if it cannot be read as one, as when it builds up a sequence."""
    require(body.output_count > len(initial), "its body gives too few results")
    expect_integers(trips)
    flag = b.value(True) if condition is None else _flag(b, condition)
    source = b.source
    try:
        return _real_loop(b, trips, flag, initial, body)
    except LimitError:
        raise
    except UnsupportedError:
        b.source = source
        if (results := _unrolled_loop(b, trips, flag, initial, body)) is not None:
            return results
        if TensorList(()) not in initial:
            raise
    b.source = source
    growing = [Appended(i) if x == TensorList(()) else x for i, x in enumerate(initial)]
    return _real_loop(b, trips, flag, growing, body)


def _flag(b: Builder, item: SourceValue) -> Value:
    require(isinstance(item, Value) and item.dtype == BOOL, "a condition must be a bool tensor")
    assert isinstance(item, Value)
    return scalar(b, item)


def _tensors(items: Sequence[SourceValue]) -> list[Value]:
    tensors = [item for item in items if isinstance(item, Value)]
    if len(tensors) < len(items):
        raise UnsupportedError("only tensors of ordinary types can be scanned and stacked")
    return tensors


def _iterate(
    b: Builder, body: Body, index: Value, carried: Sequence[SourceValue]
) -> tuple[Value, list[SourceValue], list[Value]]:
    """Whether to go on, the next carried values, and the tensors to stack."""
    # Runtimes give the counter and the condition the rank that the body declares.
    counters = (
        b.flatten(value) if position in body.vector_inputs else value
        for position, value in enumerate((index, b.value(True)))
    )
    proceed, *results = body(b, *counters, *carried)
    return _flag(b, proceed), results[: len(carried)], _tensors(results[len(carried) :])


class _ScalarsGrewError(Exception):
    """Paddle starts some variables as one number, whatever they become. These are their shapes, by position."""

    def __init__(self, shapes: dict[int, list[int]]) -> None:
        self.shapes = shapes


def _check_scalars(given: Sequence[SourceValue], carried: Sequence[SourceValue]) -> None:
    """The body cannot tell a scalar from a list of one number, nor from anything if it never reads it."""
    shapes = {
        position: [size if isinstance(size, int) else 1 for size in new.shape]
        for position, (old, new) in enumerate(zip(given, carried, strict=True))
        if isinstance(old, Value) and isinstance(new, Value) and old.size == 1 and old.rank < new.rank
        if new.shape == (1,) or not old.uses
    }
    if shapes:
        raise _ScalarsGrewError(shapes)


def _real_loop(
    b: Builder, trips: Value | None, flag: Value, initial: Sequence[SourceValue], body: Body
) -> list[SourceValue]:
    source = b.source
    try:
        return _loop_of_fixed_ranks(b, trips, flag, initial, body)
    except _ScalarsGrewError as error:
        b.source = source
        b.note(f"if {source} never runs, the variables that start as one number still have their later ranks")
        starts = [
            b.broadcast_to(x, error.shapes[i]) if i in error.shapes and isinstance(x, Value) else x
            for i, x in enumerate(initial)
        ]
        return _real_loop(b, trips, flag, starts, body)


def _loop_of_fixed_ranks(
    b: Builder, trips: Value | None, flag: Value, initial: Sequence[SourceValue], body: Body
) -> list[SourceValue]:
    """What the body appends to a sequence is stacked, as its scan outputs are."""
    collected = [i for i, item in enumerate(initial) if isinstance(item, Appended)]
    shapes: list[Shape] = []

    def step(b: Builder, index: Value, tensors: list[Value]) -> tuple[Value, list[Value], list[Value]]:
        given = with_tensors(initial, tensors)
        proceed, carried, stacked = _iterate(b, body, index, given)
        added = [_one_appended(carried[i], initial[i]) for i in collected]
        shapes[:] = [tensor.shape for tensor in added]
        carried = [initial[i] if i in collected else item for i, item in enumerate(carried)]
        _check_scalars(given, carried)
        if structure_of(carried) != structure_of(initial):
            raise RankMismatchError(_CHANGING_SEQUENCE)
        return proceed, tensors_in(carried), [*added, *stacked]

    last, stacked = loops.scan(b, trips, tensors_in(initial), step, condition=flag)
    results = with_tensors(initial, last)
    for i, rows, shape in zip(collected, stacked, shapes, strict=False):
        if rows.shape[1:] != shape:  # it has a size that may differ between iterations
            raise RankMismatchError(_CHANGING_SEQUENCE)
        results[i] = Stacked(rows)
    return [*results, *stacked[len(collected) :]]


def _one_appended(after: SourceValue, before: SourceValue) -> Value:
    if not (isinstance(after, Appended) and len(after.tensors) == 1 and Appended(after.origin) == before):
        raise RankMismatchError(_CHANGING_SEQUENCE)
    return after.tensors[0]


def _unrolled_loop(
    b: Builder, trips: Value | None, flag: Value, carried: Sequence[SourceValue], body: Body
) -> list[SourceValue] | None:
    """None unless the number of iterations is known, and small."""
    if trips is not None and trips.scalar() is None:
        return None
    rows: list[list[Value]] = []
    for index in itertools.count():
        if flag.scalar() is False or (trips is not None and index >= trips.scalar()):
            break
        if not flag.is_constant or index == MAX_UNROLLED_TRIPS:
            return None
        flag, carried, row = _iterate(b, body, b.value(index), carried)
        rows.append(row)
    if not rows and body.output_count > 1 + len(carried):
        return None
    return [*carried, *(stack(b, column, 0) for column in zip(*rows, strict=True))]


@reads("Scan", since=9)
def scan(
    b: Builder,
    *inputs: Value,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
) -> list[Value]:
    state_count = len(inputs) - num_scan_inputs
    require(0 < num_scan_inputs <= len(inputs), f"it cannot scan {num_scan_inputs} of {len(inputs)} inputs")
    require(body.output_count >= state_count, "its body gives too few results")
    scanned = inputs[state_count:]
    stacked_count = body.output_count - state_count
    axes = [axis_in(axis, x.rank) for axis, x in zip(_one_each(scan_input_axes, len(scanned)), scanned, strict=True)]
    backwards = _one_each(scan_input_directions, len(scanned))
    length = _common_size([x.shape[axis] for x, axis in zip(scanned, axes, strict=True)], "the scanned lengths")

    def step(b: Builder, index: Value, states: list[Value]) -> tuple[None, list[Value], list[Value]]:
        slices = [
            b.gather(x, b.sub(length - 1, index) if backward else index, axis=axis)
            for x, axis, backward in zip(scanned, axes, backwards, strict=True)
        ]
        results = _tensors(body(b, *states, *slices))
        return None, results[:state_count], results[state_count:]

    results, stacked = loops.scan(b, length, inputs[:state_count], step)
    placements = _one_each(scan_output_axes, stacked_count), _one_each(scan_output_directions, stacked_count)
    for y, axis, backward in zip(stacked, *placements, strict=True):
        results.append(move_axis(b, flip(b, y, [0]) if backward else y, 0, axis_in(axis, y.rank)))
    return results


@reads("Scan")
def batched_scan(
    b: Builder, lengths: Value | None, *inputs: Value, body: Body, num_scan_inputs: int, directions: Ints = ()
) -> list[Value]:
    """In opset 8, every input and result has a leading batch axis."""
    if lengths is not None:
        raise UnsupportedError("sequence_lens is not supported")
    require(inputs, "it has nothing to scan")
    for x in inputs:
        expect_rank_from(x, 1)

    def step(b: Builder, index: Value, _: list[Value]) -> tuple[None, list[Value], list[Value]]:
        sample = [b.gather(x, index, axis=0) for x in inputs]
        return None, [], scan(b, *sample, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions)

    return loops.scan(b, _common_size([x.shape[0] for x in inputs], "the batch sizes"), [], step)[1]


def _one_each(given: Ints, count: int) -> Ints:
    require(len(given) in (0, count), f"{list(given)} must have one entry for each of {count} tensors")
    return given or (0,) * count


def _common_size(sizes: Sequence[Dim], what: str) -> Dim:
    common = sizes[0]
    for size in sizes:
        common = same_size(common, size, what)
    return common
