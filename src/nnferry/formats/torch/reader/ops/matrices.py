"""Matrix products, diagonals and triangles."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from nnferry.errors import UnsupportedError
from nnferry.formats.torch.reader.ops.activations import clamp
from nnferry.formats.torch.reader.ops.movement import movedim
from nnferry.formats.torch.reader.overloads import Ints, Scalar, Size, Tensors
from nnferry.formats.torch.reader.promotion import (
    accumulator,
    as_type,
    filled,
    promote,
    scaled,
)
from nnferry.formats.torch.reader.table import (
    aten,
)
from nnferry.formats.torch.reader.values import Instance, Tensor
from nnferry.formats.torch.reader.views import write_through
from nnferry.frontend.composites.diagonals import diagonal_numbers
from nnferry.frontend.composites.einsum import einsum
from nnferry.ir import INT32, Builder, OpName, Value, dims, require
from nnferry.ir.types import normalize_axis
from nnferry.ops.matrices import numpy_matmul
from nnferry.ops.movement import reshape_to, with_rank
from nnferry.ops.slicing import END


@aten("matmul", "mm", "bmm", "mv", "dot", "vdot", "linalg_matmul", memory="dense")
def matmul(b: Builder, x: Value, other: Value) -> Value:
    return numpy_matmul(b, x, other)


@aten("linear", memory="dense")
def linear(b: Builder, x: Value, weight: Value, bias: Value | None = None) -> Value:
    if weight.rank == 2 and x.is_float and (bias is None or bias.shape == weight.shape[:1]):
        return b.linear(x, weight, bias)
    product = numpy_matmul(b, x, b.transpose(weight, perm=range(weight.rank)[::-1]))
    return product if bias is None else b.add(product, bias)


def _plus_input(b: Builder, x: Value, product: Value, beta: Scalar, alpha: Scalar) -> Value:
    """With a beta of 0 the input is not read, so its NaNs do not spread."""
    return scaled(b, product, alpha) if beta == 0 else b.add(scaled(b, product, alpha), scaled(b, x, beta))


@aten("addmm", "baddbmm", "addmv", memory="dense")
def addmm(b: Builder, x: Value, left: Value, right: Value, *, beta: Scalar = 1, alpha: Scalar = 1) -> Value:
    return _plus_input(b, x, numpy_matmul(b, left, right), beta, alpha)


@aten("addbmm", memory="dense")
def addbmm(b: Builder, x: Value, left: Value, right: Value, *, beta: Scalar = 1, alpha: Scalar = 1) -> Value:
    return _plus_input(b, x, b.squeeze(b.reduce_sum(b.matmul(left, right), axes=[0]), axes=[0]), beta, alpha)


@aten("outer", "ger", memory="dense")
def outer(b: Builder, x: Value, other: Value) -> Value:
    return b.mul(*promote(b, b.unsqueeze(x, axes=[1]), other))


@aten("inner", memory="dense")
def inner(b: Builder, x: Value, other: Value) -> Value:
    return tensordot(b, x, other, [-1], [-1]) if x.rank and other.rank else b.mul(*promote(b, x, other))


@aten("kron", memory="dense")
def kron(b: Builder, x: Value, other: Value) -> Value:
    rank = max(x.rank, other.rank)
    x, other = (with_rank(b, each, rank) for each in promote(b, x, other))
    product = b.mul(b.unsqueeze(x, axes=range(1, 2 * rank, 2)), b.unsqueeze(other, axes=range(0, 2 * rank, 2)))
    return reshape_to(b, product, [one * two for one, two in zip(x.shape, other.shape, strict=True)])


@aten("einsum")
def einstein_sum(b: Builder, equation: str, tensors: Tensors, *, path: Ints | None = None) -> Value:
    require(tensors, "needs at least one operand")
    return einsum(b, equation, promote(b, *tensors))


@aten("tensordot")
def tensordot(b: Builder, x: Value, other: Value, axes: Ints, other_axes: Ints) -> Value:
    require(len(axes) == len(other_axes), "contracts pairs of axes")
    left = list("abcdefghijklmnop"[: x.rank])
    right = list("ABCDEFGHIJKLMNOP"[: other.rank])
    for axis, other_axis in zip(axes, other_axes, strict=True):
        right[normalize_axis(other_axis, other.rank)] = left[normalize_axis(axis, x.rank)]
    kept = [letter for letter in left + right if (letter in left) != (letter in right)]
    return einsum(b, f"{''.join(left)},{''.join(right)}->{''.join(kept)}", [x, other])


@aten("bilinear", memory="dense")
def bilinear(b: Builder, x1: Value, x2: Value, weight: Value, bias: Value | None = None) -> Value:
    product = einsum(b, "...i,oij,...j->...o", [x1, weight, x2])
    return product if bias is None else b.add(product, bias)


@aten("linalg_cross")
def linalg_cross(b: Builder, x: Value, other: Value, *, dim: int = -1) -> Value:
    def turned(value: Value, by: int) -> Value:
        return b.gather(value, [(index + by) % 3 for index in range(3)], axis=dim)

    return b.sub(b.mul(turned(x, 1), turned(other, 2)), b.mul(turned(x, 2), turned(other, 1)))


@aten("cross")
def cross(b: Builder, x: Value, other: Value, dim: int | None = None) -> Value:
    require(3 in x.shape, f"{x.type} has no axis of size 3")
    return linalg_cross(b, x, other, dim=x.shape.index(3) if dim is None else dim)


@aten("trace")
def trace(b: Builder, x: Value) -> Value:
    require(x.rank == 2, f"needs a matrix, not {x.type}")
    side = dims.minimum(*x.shape)
    return einsum(b, "ii->", [b.slice(accumulator(b, x, None), [0, 0], [side, side], axes=[0, 1], steps=[1, 1])])


@aten("diagonal", memory="permuted")
@aten("diagonal_copy", memory="dense")
def diagonal(b: Builder, x: Value, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    x = movedim(b, x, [dim1, dim2], [-2, -1])
    *outer, rows, columns = x.shape
    count = dims.maximum(dims.minimum(rows + min(offset, 0), columns - max(offset, 0)), 0)
    positions = b.add(b.mul(b.range(0, count, 1), columns + 1), offset if offset >= 0 else -offset * columns)
    return b.gather(reshape_to(b, x, [*outer, rows * columns]), positions, axis=-1)


@aten("diagonal_scatter")
def diagonal_scatter(b: Builder, x: Value, source: Value, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    return write_through(b, x, lambda b, x: diagonal(b, x, offset, dim1, dim2), source)


@aten("diag_embed")
def diag_embed(b: Builder, x: Value, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Value:
    require(x.rank, "needs at least one axis")
    side = x.shape[-1] + abs(offset)
    square = diagonal_scatter(b, filled(b, [*x.shape[:-1], side, side], 0, x.dtype), x, offset, -2, -1)
    return movedim(b, square, [-2, -1], [dim1, dim2])


@aten("diag")
def diag(b: Builder, x: Value, offset: int = 0) -> Value:
    return diag_embed(b, x, offset) if x.rank == 1 else diagonal(b, x, offset)


@aten("fill_diagonal")
def fill_diagonal(b: Builder, x: Value, fill_value: Scalar, wrap: bool = False) -> Value:
    if wrap or x.rank != 2:
        raise UnsupportedError("only the main diagonal of a matrix can be filled")
    return diagonal_scatter(b, x, filled(b, [dims.minimum(*x.shape)], fill_value, x.dtype))


def _triangle(name: str, keeps: OpName) -> None:
    @aten(name, memory="dense")
    def triangle(b: Builder, x: Value, diagonal: Size = 0) -> Value:
        require(x.rank >= 2, f"{name} needs a matrix, not {x.type}")
        limit = max(-END, min(diagonal, END)) if isinstance(diagonal, int) else diagonal
        kept = b.apply(keeps, diagonal_numbers(b, *x.shape[-2:]), as_type(b, limit, INT32))[0]
        return b.where(kept, x, as_type(b, 0, x.dtype))


_triangle("tril", "less_equal")
_triangle("triu", "greater_equal")


def prepacked(name: str, layer: Callable[..., Value], *kinds: type) -> None:
    """optimize_for_mobile packs a layer's weights, its attributes and a clamp into one object."""

    @aten(f"prepacked::{name}_clamp_run")
    def run(b: Builder, x: Value, packed: Instance) -> Value:
        state = packed.state if isinstance(packed.state, tuple) else ()
        state = tuple(item.storage.content if isinstance(item, Tensor) else item for item in state)
        bound = int | float | None
        expected: tuple[Any, ...] = (Value, Value | None, *kinds, bound, bound)
        fits = len(state) == len(expected) and all(map(isinstance, state, expected))
        require(fits, "its packed weights are malformed")
        *arguments, low, high = state
        return clamp(b, layer(b, x, *arguments), low, high)


prepacked("linear", linear)


@aten("prepacked::linear_clamp_prepack")
def prepack_linear(
    b: Builder, weight: Value, bias: Value | None = None, low: float | None = None, high: float | None = None
) -> Instance:
    """Weights that are worked out as the model runs are packed then."""
    return Instance("LinearOpContext", state=(weight, bias, low, high))
