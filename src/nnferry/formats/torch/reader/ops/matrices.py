"""Matrix products."""

from __future__ import annotations

from nnferry.formats.torch.reader.overloads import Ints, Scalar, Tensors
from nnferry.formats.torch.reader.promotion import accumulator, promote, scaled
from nnferry.formats.torch.reader.table import aten
from nnferry.frontend.composites.einsum import einsum
from nnferry.ir import Builder, Value, dims, require
from nnferry.ir.types import normalize_axis
from nnferry.ops.matrices import numpy_matmul
from nnferry.ops.movement import reshape_to, with_rank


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
    left, right = list("abcdefghijklmnop"[: x.rank]), list("ABCDEFGHIJKLMNOP"[: other.rank])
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
