"""Fourier transforms as matrix products. A signal's last axis has size 1 (real) or 2 (real, imaginary)."""

from __future__ import annotations

import math

from nnferry.frontend.operands import require_at, same_size_at
from nnferry.ir import INT32, INT64, Builder, Dim, DType, Operand, Sym, Value, dims
from nnferry.ir.types import normalize_axis
from nnferry.ops.movement import move_axis, reshape_to, stack
from nnferry.ops.slicing import slice_axis

_LONGEST_DIRECT = 512  # longer transforms are factored, so that the matrices stay small


def dft(
    b: Builder, x: Value, axis: int, *, length: Operand | None = None, inverse: bool = False, onesided: bool = False
) -> Value:
    """The transform along `axis` (the last axis counts), after cropping or zero-padding to `length`.

    The inverse divides by the length. `onesided` gives only length // 2 + 1 bins; with `inverse` it takes such bins,
    and gives a real signal, by default of length 2 * (bins - 1).
    """
    _check_signal(b, x)
    axis = normalize_axis(axis, x.rank)
    require_at(b, axis < x.rank - 1, "cannot transform along the axis of the real and imaginary parts")
    to_real = inverse and onesided
    if length is None:
        length = 2 * (x.shape[axis] - 1) if to_real else x.shape[axis]
    size = _size(b, length)
    require_at(b, not dims.surely_le(size, 0), f"a Fourier transform cannot have the length {size}")
    half = size // 2 + 1
    x = slice_axis(b, move_axis(b, x, axis, -2), -2, None, half if to_real else size)
    if to_real:  # each bin but the first and the middle one also stands for its mirror image
        unpaired = b.equal(b.mod(b.mul(_positions(b, x.shape[-2]), 2), size), 0)
        x = b.mul(x, b.unsqueeze(b.sub(2, b.cast(unpaired, dtype=x.dtype)), axes=[1]))
    y = _transform(b, x, size, half if onesided and not inverse else size, inverse, parts=1 if to_real else 2)
    return move_axis(b, b.div(y, size) if inverse else y, -2, axis)


def stft(
    b: Builder,
    x: Value,
    step: Operand,
    *,
    window: Value | None = None,
    length: Operand | None = None,
    onesided: bool = True,
) -> Value:
    """x is [..., samples, 1 or 2], and the result [..., frames, bins, 2]. Frames have the window's length."""
    _check_signal(b, x)
    require_at(b, window is not None or length is not None, "needs a window or a frame length")
    require_at(b, window is None or window.rank == 1, "the window must be a vector")
    sizes = [] if length is None else [_size(b, length)]
    if window is not None:
        sizes.append(window.shape[0])
    size = same_size_at(b, sizes[0], sizes[-1], "the lengths of the frame and of the window")
    frames = _frames(b, x, size, _size(b, step))
    return dft(b, frames if window is None else b.mul(frames, b.unsqueeze(window, axes=[1])), -2, onesided=onesided)


def _check_signal(b: Builder, x: Value) -> None:
    fits = x.is_float and x.rank >= 2 and x.shape[-1] in (1, 2)
    require_at(b, fits, f"a signal holds floats and ends in an axis of size 1 or 2, unlike {x.type}")


def _size(b: Builder, operand: Operand) -> Dim:
    """A length as a size. One that is only known at run time becomes the symbol of a range of that length."""
    if isinstance(operand, int | Sym):
        return operand
    value = b.cast(b.reshape(b.value(operand), []), dtype=INT64)
    known: Dim | None = value.elements()[0]
    return b.range(0, value, 1).shape[0] if known is None else known


def _positions(b: Builder, count: Dim) -> Value:
    return b.cast(b.range(0, count, 1), dtype=INT32)


def _frames(b: Builder, x: Value, size: Dim, step: Dim) -> Value:
    *leading, samples, parts = x.shape
    require_at(b, not dims.surely_le(step, 0), f"the step between frames cannot be {step}")
    require_at(b, not dims.surely_le(samples + 1, size), f"{samples} samples do not fill a frame of {size}")
    count = (samples - size) // step + 1
    # Whole blocks are gathered, which takes fewer indices.
    block = math.gcd(size, step) if isinstance(size, int) and isinstance(step, int) else 1
    x = slice_axis(b, x, -2, None, samples // block * block)
    blocks = reshape_to(b, x, [*leading, samples // block, block * parts])
    starts = b.unsqueeze(b.mul(_positions(b, count), step // block), axes=[1])
    frames = b.gather(blocks, b.add(starts, _positions(b, size // block)), axis=-2)
    return reshape_to(b, frames, [*leading, count, size, parts])


def _rotations(b: Builder, rows: Dim, columns: Dim, size: Dim, inverse: bool, dtype: DType) -> tuple[Value, Value]:
    """The cosine and sine of 2 pi row column / size. Whole turns are removed exactly, on integers."""
    turns = b.mod(b.mul(b.unsqueeze(_positions(b, rows), axes=[1]), _positions(b, columns)), size)
    angles = b.mul(b.div(b.cast(turns, dtype=dtype), size), math.tau if inverse else -math.tau)
    return b.cos(angles), b.sin(angles)


def _transform(b: Builder, x: Value, size: Dim, bins: Dim, inverse: bool, parts: int = 2) -> Value:
    """From [..., at most size, 1 or 2] to [..., bins, parts], unscaled."""
    *leading, count, given_parts = x.shape
    if isinstance(size, int) and size > _LONGEST_DIRECT:
        factor = next(factor for factor in range(math.isqrt(size), 0, -1) if size % factor == 0)
        if factor > 1:
            padded = b.pad(x, [*[0] * (2 * x.rank - 2), size - count, 0])
            folded = reshape_to(b, padded, [dims.product(leading), factor, size // factor, given_parts])
            whole = _factored(b, folded, inverse)
            kept = b.slice(whole, [0, 0], [bins, parts], axes=[1, 2], steps=[1, 1])
            return reshape_to(b, kept, [*leading, bins, parts])
    cos, sin = _rotations(b, count, bins, size, inverse, x.dtype)
    rows = [stack(b, [cos, sin][:parts], axis=2)]
    if given_parts == 2:
        rows.append(stack(b, [b.neg(sin), cos][:parts], axis=2))
    basis = reshape_to(b, b.concat(*rows, axis=1), [count * given_parts, bins * parts])
    product = b.matmul(reshape_to(b, x, [dims.product(leading), count * given_parts]), basis)
    return reshape_to(b, product, [*leading, bins, parts])


def _factored(b: Builder, x: Value, inverse: bool) -> Value:
    """One step of Cooley and Tukey's method, on signals folded to [batch, rows, columns, parts]."""
    batch, rows, columns, _ = x.shape
    y = _transform(b, b.transpose(x, perm=(0, 2, 1, 3)), rows, rows, inverse)
    cos, sin = (b.unsqueeze(part, axes=[2]) for part in _rotations(b, columns, rows, rows * columns, inverse, x.dtype))
    real, imaginary = b.emit("split", y, axis=3, sizes=(1, 1))
    turned = b.sub(b.mul(real, cos), b.mul(imaginary, sin)), b.add(b.mul(real, sin), b.mul(imaginary, cos))
    y = _transform(b, b.transpose(b.concat(*turned, axis=3), perm=(0, 2, 1, 3)), columns, columns, inverse)
    return reshape_to(b, b.transpose(y, perm=(0, 2, 1, 3)), [batch, rows * columns, 2])
