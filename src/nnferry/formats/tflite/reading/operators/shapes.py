"""Shapes, and the operators that make, join, split, pad or rearrange tensors."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from nnferry.errors import UnsupportedError
from nnferry.formats.tflite.reading.items import Complex
from nnferry.formats.tflite.reading.registry import Site, reads
from nnferry.ir import INT32, Array, Builder, Dim, Sym, Value, dims, require
from nnferry.ir.types import normalize_axis
from nnferry.ops.elementwise import INTEGERS, check_operands
from nnferry.ops.movement import reshape_to, size_entries, stack
from nnferry.ops.operands import axes_of, axis_of, check_rank, integer, integers, scalar, shape_of, size_of
from nnferry.ops.slicing import flip, slice_axis
from nnferry.ops.tensorflow_forms import pad_pairs


@reads("SHAPE", ignores="out_type", numbers="raw")
def shape(b: Builder, x: Value | Complex, *, node: Site) -> Value:
    return b.cast(b.shape(x.real if isinstance(x, Complex) else x), dtype=node.dtype())


@reads("RANK", numbers="raw")
def rank(b: Builder, x: Value | Complex) -> Value:
    return b.value((x.real if isinstance(x, Complex) else x).rank, INT32)


@reads("BROADCAST_ARGS")
def broadcast_args(b: Builder, one: Value, other: Value) -> Value:
    length = max(len(size_entries(vector, "a shape")) for vector in (one, other))
    one, other = (b.value([*[1] * (length - len(x.elements())), x], x.dtype) for x in (one, other))
    return b.where(b.equal(one, 1), other, one)


@reads("RESHAPE", numbers="copies")
def reshape(b: Builder, x: Value, shape: Value | None, *, new_shape: Array | None) -> Value:
    """The option counts only if the second input is not a vector. In old files, its [0] means a scalar."""
    if shape is not None and shape.rank == 1:
        return b.reshape(x, shape_of(shape))
    sizes = [] if new_shape is None else new_shape.tolist()
    return b.reshape(x, [] if sizes == [0] else sizes)


@reads("EXPAND_DIMS", numbers="copies")
def expand_dims(b: Builder, x: Value, axis: Value) -> Value:
    return b.unsqueeze(x, axes=[integer(axis, "an axis")])


@reads("SQUEEZE", numbers="copies")
def squeeze(b: Builder, x: Value, *, squeeze_dims: Array | None) -> Value:
    if squeeze_dims is not None and len(squeeze_dims):
        return b.squeeze(x, axes=axes_of(b.value(squeeze_dims), x.rank))
    if any(isinstance(size, Sym) and not dims.surely_different(size, 1) for size in x.shape):
        raise UnsupportedError("no axes, so the rank depends on a dynamic size (pin it with --input)")
    return b.squeeze(x, axes=[axis for axis, size in enumerate(x.shape) if size == 1])


@reads("TRANSPOSE", numbers="copies")
def transpose(b: Builder, x: Value, perm: Value) -> Value:
    return b.transpose(x, perm=[normalize_axis(axis, x.rank) for axis in integers(perm, "a permutation")])


@reads("CONCATENATION")
def concatenation(b: Builder, first: Value, *others: Value, axis: int) -> Value:
    parts = [b.flatten(part) if part.rank == 0 else part for part in (first, *others)]
    return b.concat(*parts, axis=axis)


@reads("PACK", ignores="values_count")
def pack(b: Builder, first: Value, *others: Value, axis: int) -> Value:
    return stack(b, [first, *others], axis)


@reads("UNPACK", ignores="num", numbers="copies")
def unpack(b: Builder, x: Value, *, axis: int, node: Site) -> list[Value]:
    parts = _split(b, x, normalize_axis(axis, x.rank), [1] * _part_count(node))
    return [b.squeeze(part, axes=[axis]) for part in parts]


@reads("SPLIT", ignores="num_splits", numbers="copies")
def split(b: Builder, axis: Value, x: Value, *, node: Site) -> list[Value]:
    along, count = axis_of(axis, x.rank), _part_count(node)
    return _split(b, x, along, [x.shape[along] // count] * count)


@reads("SPLIT_V", ignores="num_splits", numbers="copies")
def split_v(b: Builder, x: Value, sizes: Value, axis: Value, *, node: Site) -> list[Value]:
    along, count = axis_of(axis, x.rank), _part_count(node)
    check_operands(INTEGERS, sizes)
    require(sizes.shape == (count,), f"it needs {count} sizes, not {sizes.type}")
    rest = b.sub(x.shape[along], b.reduce_sum(b.maximum(sizes, 0), axes=[0]))
    sizes = b.where(b.equal(sizes, -1), rest, sizes)
    return _split(b, x, along, [size_of(b, b.gather(sizes, index, axis=0)) for index in range(count)])


def _part_count(node: Site) -> int:
    require(node.step.outputs, "it has no outputs")
    return len(node.step.outputs)


def _split(b: Builder, x: Value, axis: int, sizes: Sequence[Dim | Value]) -> list[Value]:
    """Slices serve dynamic sizes, and keep what is known of a shape's entries."""
    if all(isinstance(size, int) for size in sizes):
        parts = b.emit("split", x, axis=axis, sizes=sizes)
        if x.tracked is None:
            return parts
    ends = itertools.accumulate((b.cast(b.value(size), dtype=INT32) for size in (0, *sizes)), b.add)
    return [slice_axis(b, x, axis, *bounds) for bounds in itertools.pairwise(ends)]


@reads("TILE", numbers="copies")
def tile(b: Builder, x: Value, multiples: Value) -> Value:
    return b.tile(x, multiples)


@reads("BROADCAST_TO", numbers="copies")
def broadcast_to(b: Builder, x: Value, shape: Value) -> Value:
    return b.broadcast_to(x, shape_of(shape))


@reads("FILL", numbers="copies")
def fill(b: Builder, shape: Value, value: Value) -> Value:
    return b.broadcast_to(scalar(b, value), shape_of(shape))


@reads("ZEROS_LIKE")
def zeros_like(b: Builder, x: Value) -> Value:
    return b.broadcast_to(b.value(0, x.dtype), list(x.shape))


@reads("RANGE")
def value_range(b: Builder, start: Value, limit: Value, step: Value) -> Value:
    return b.range(*(scalar(b, value) for value in (start, limit, step)))


@reads("PAD", "PADV2")
def pad(b: Builder, x: Value, paddings: Value, fill: Value | None) -> Value:
    return b.pad(x, pad_pairs(b, paddings, x.rank), None if fill is None else scalar(b, fill))


@reads("MIRROR_PAD", numbers="copies")
def mirror_pad(b: Builder, x: Value, paddings: Value, *, mode: str) -> Value:
    return b.pad(x, pad_pairs(b, paddings, x.rank), mode=mode.lower())


@reads("DILATE")
def dilate(b: Builder, x: Value, dilations: Value, fill: Value) -> Value:
    """Put dilation - 1 copies of `fill` between neighbours."""
    steps = integers(dilations, "dilations")
    require(len(steps) == x.rank and min(steps, default=1) > 0, f"dilations {steps} do not fit {x.type}")
    for axis, step in enumerate(steps):
        if step > 1:
            pads = [(step - 1) * (place == x.rank + axis + 2) for place in range(2 * x.rank + 2)]
            spaced = b.pad(b.unsqueeze(x, axes=[axis + 1]), pads, scalar(b, fill))
            merged = reshape_to(b, spaced, [*x.shape[:axis], x.shape[axis] * step, *x.shape[axis + 1 :]])
            x = slice_axis(b, merged, axis, None, 1 - step)
    return x


@reads("REVERSE_V2", numbers="copies")
def reverse(b: Builder, x: Value, axes: Value) -> Value:
    listed = axes_of(axes, x.rank)
    return flip(b, x, listed) if listed else x


def _drawn(b: Builder, op: str, shape: Value) -> Value:
    b.note("the model draws random numbers: the converted one draws others, from the same distribution")
    return b.emit(op, shape_of(shape))[0]


def _random(op: str) -> Callable[..., Value]:
    def read(b: Builder, shape: Value) -> Value:
        return _drawn(b, op, shape)

    return read


reads("RANDOM_UNIFORM", options="Random", ignores="seed seed2")(_random("random_uniform"))
reads("RANDOM_STANDARD_NORMAL", options="Random", ignores="seed seed2")(_random("random_normal"))


@reads("MULTINOMIAL", options="Random", ignores="seed seed2")
def multinomial(b: Builder, logits: Value, count: Value, *, node: Site) -> Value:
    """The largest logit after adding Gumbel noise."""
    check_rank(logits, 2, "the logits")
    draws = _drawn(b, "random_uniform", b.value([logits.shape[0], size_of(b, count), logits.shape[1]]))
    noisy = b.sub(b.unsqueeze(logits, axes=[1]), b.log(b.neg(b.log(b.maximum(draws, 2.0**-24)))))
    return b.cast(b.squeeze(b.arg_max(noisy, axis=2), axes=[2]), dtype=node.dtype())
