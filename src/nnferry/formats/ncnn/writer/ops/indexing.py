"""Reading by index: Embed for a table, and otherwise a GridSample that picks the nearest pixel."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnferry.backend.target import Kernels
from nnferry.formats.ncnn.writer import weights
from nnferry.formats.ncnn.writer.emitter import Emitter
from nnferry.formats.ncnn.writer.formulas import BINARY, Formula
from nnferry.formats.ncnn.writer.net import Blob
from nnferry.ir import INT64, Builder, Dim, Graph, Node, Value, dims
from nnferry.ops import RESHAPES
from nnferry.ops.movement import move_axis, reshape_to
from nnferry.ops.quantization import is_stored
from nnferry.ops.slicing import slice_axis
from nnferry.passes.adapters import move_axis_last
from nnferry.passes.rewrite import Rules, reapply, rewrite

KERNELS: Kernels[Emitter] = Kernels()
RULES = Rules()

_LONGEST_AXIS = 2**20  # GridSample's positions are fractions of it, in float32
_LARGEST_PLANE = 2**24  # and its offsets are floats too
_LARGE_TABLE = 2**16  # elements. Any layer but Embed would copy them all on every run
_MOST_RUNS = 8
_NEAREST = 2


def input_behind(indices: Value) -> Value | None:
    """The input that holds these indices as int32, in the same order."""
    while (
        (node := indices.made_by(*RESHAPES, "cast"))
        and node.output.dtype.kind == "i"
        and node.output.dtype.itemsize >= 4
    ):
        indices = node.input(0)
    return indices if indices.producer is None and not indices.is_constant and indices.dtype.kind == "i" else None


def unwrapped(indices: Value) -> Value:
    """The indices before a reader counted the negative ones from the end."""
    choice = indices.made_by("where")
    test = choice and choice.input(0).made_by("less")
    shift = choice and choice.input(1).made_by("add")
    if choice and test and shift and test.input(1).scalar() == 0 and test.input(0) is shift.input(0) is choice.input(2):
        return choice.input(2)
    return indices


def _is_lookup(node: Node, indices: Value) -> bool:
    table = node.input(0)
    return node.attrs["axis"] == 0 and is_stored(table) and weights.fits_table(table, 0) and bool(input_behind(indices))


def look_up_large_tables(graph: Graph) -> None:
    def rule(b: Builder, node: Node) -> list[Value] | None:
        if node.op != "gather" or (given := unwrapped(node.input(1))) is node.input(1) or not _is_lookup(node, given):
            return None
        if not dims.surely_le(_LARGE_TABLE, node.input(0).size):
            return None
        b.note(
            f"{(input_behind(given) or given).name} must not be negative, since ncnn does not count rows from the end"
        )
        return reapply(b, node, node.input(0), given)

    rewrite(graph, rule)


@KERNELS.emits("gather", when=lambda node: _is_lookup(node, node.input(1)))
def embed(out: Emitter, node: Node) -> None:
    table, layout = node.input(0), out.layout(node, 1)
    rows, *sizes = table.type.static_shape
    indices = out.int32_view(node.input(1), layout, (dims.product(layout.mat),))

    def look_up(stored: weights.Stored, width: int) -> Blob:
        return out.add(
            "Embed", [indices], {0: width, 1: rows, 3: rows * width}, (indices.mat[0], width), weights=[stored]
        )

    found = look_up(weights.tagged(table), math.prod(sizes))
    if (ratios := weights.channel_ratios(table)) is not None:
        found = out.add("BinaryOp", [found, look_up(weights.tagged(ratios), 1)], {0: BINARY["mul"][0]})
    out.result(node, found)


@RULES.on("gather")
def fit_gather(b: Builder, node: Node) -> Value | None:
    (x, indices), axis = node.operands, node.attrs["axis"]
    if _is_lookup(node, indices):
        return None
    if runs := _runs(indices):
        return reshape_to(b, b.concat(*(slice_axis(b, x, axis, *run) for run in runs), axis=axis), node.output.shape)
    if axis == x.rank - 1:
        return None
    found = b.gather(move_axis(b, x, axis, -1), b.flatten(indices), axis=-1)
    return reshape_to(b, move_axis(b, found, -1, axis), [*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]])


def _runs(indices: Value) -> list[tuple[Dim, Dim]]:
    """Known indices as a few slices, if they are no more."""
    if not indices.is_constant:
        known: list[Any] = indices.elements() if indices.tracked is not None else [None]
        is_few = len(known) <= _MOST_RUNS and None not in known
        return [(dims.maximum(index, 0), dims.maximum(index, 0) + 1) for index in known] if is_few else []
    flat = indices.array().ravel().astype(INT64)
    cuts = np.flatnonzero(np.diff(flat) != 1) + 1
    return (
        [(int(run[0]), int(run[-1]) + 1) for run in np.split(flat, cuts)]
        if flat.size and len(cuts) < _MOST_RUNS
        else []
    )


def _can_address(*sizes: Dim) -> bool:
    known = [size for size in sizes if isinstance(size, int)]
    return max(known, default=1) <= _LONGEST_AXIS and math.prod(known) <= _LARGEST_PLANE


@KERNELS.emits(
    "gather", when=lambda node: node.attrs["axis"] == node.input(0).rank - 1 and _can_address(node.input(0).shape[-1])
)
def gather(out: Emitter, node: Node) -> None:
    *outer, size = out.layout(node, 0).mat
    count = dims.product(out.layout(node, 1).mat)
    f, x = Formula(out), out.operand(node, 0, (dims.product(outer), 1, size))
    across = _fractions(f, out.operand(node, 1, (1, count)), size)
    out.result(node, _sample(out, x, across, f.blob(f.mul(across, 0.0))))


@RULES.on("gather_elements")
def fit_gather_elements(b: Builder, node: Node) -> Value | Sequence[Value] | None:
    x, indices = node.operands
    if node.attrs["axis"] < x.rank - 1:
        return move_axis_last(b, node)
    if axes := [axis for axis in range(x.rank - 1) if dims.surely_different(x.shape[axis], indices.shape[axis])]:
        ends = [indices.shape[axis] for axis in axes]
        return reapply(b, node, b.slice(x, [0] * len(axes), ends, axes=axes, steps=[1] * len(axes)), indices)
    return None


def _picks_in_rows(node: Node) -> bool:
    x, indices = node.operands
    is_last = node.attrs["axis"] == x.rank - 1 and x.shape[:-1] == indices.shape[:-1]
    return is_last and _can_address(dims.product(x.shape[:-1]), x.shape[-1])


@KERNELS.emits("gather_elements", when=_picks_in_rows)
def gather_elements(out: Emitter, node: Node) -> None:
    *outer, size = out.layout(node, 0).mat
    f, rows = Formula(out), dims.product(outer)
    across = _fractions(f, out.operand(node, 1, (rows, node.output.shape[-1])), size)
    down = f.add(f.mul(across, 0.0), out.reshaped(_fractions(f, f.positions(rows), rows), (rows, 1)))
    out.result(node, _sample(out, out.operand(node, 0, (1, rows, size)), across, f.blob(down)))


def _fractions(f: Formula, positions: Blob, size: Dim) -> Blob:
    """The middles of those pixels, on a scale from -1 to 1."""
    return f.blob(f.sub(f.div(f.add(positions, 0.5), f.mul(f.count(size), 0.5)), 1.0))


def _sample(out: Emitter, x: Blob, across: Blob, down: Blob) -> Blob:
    planes = [out.reshaped(plane, (1, *across.mat)) for plane in (across, down)]
    grid = out.add("Concat", planes, {0: 0}, (2, *across.mat))
    return out.add("GridSample", [x, grid], {0: _NEAREST, 3: 1}, (x.mat[0], *across.mat))
