"""Complex tensors. No target has them, so a reader holds each as two real ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from nnferry.ir import Builder, Value
from nnferry.ir.types import broadcast_shapes
from nnferry.ops.movement import stack
from nnferry.support.record import Record


class Complex(Record):
    real: Value
    imag: Value

    def map(self, function: Callable[[Value], Value]) -> Complex:
        return Complex(function(self.real), function(self.imag))


def from_parts(b: Builder, real: Value, imag: Value) -> Complex:
    """The parts are broadcast to one shape."""
    shape = list(broadcast_shapes(real.shape, imag.shape))
    return Complex(b.broadcast_to(real, shape), b.broadcast_to(imag, shape))


def from_polar(b: Builder, size: Value, angle: Value) -> Complex:
    return Complex(b.mul(size, b.cos(angle)), b.mul(size, b.sin(angle)))


def as_complex(b: Builder, x: Value | Complex) -> Complex:
    return x if isinstance(x, Complex) else Complex(x, b.broadcast_to(b.value(0, x.dtype), list(x.shape)))


def real_part(x: Value | Complex) -> Value:
    return x.real if isinstance(x, Complex) else x


def to_signal(b: Builder, x: Value | Complex) -> Value:
    """With a last axis of two parts, or of one for a real tensor, as the Fourier transforms take it."""
    return stack(b, [x.real, x.imag] if isinstance(x, Complex) else [x], -1)


def from_signal(b: Builder, signal: Value) -> Complex:
    return Complex(*(b.squeeze(part, axes=[-1]) for part in b.emit("split", signal, axis=-1, sizes=(1, 1))))


def squared_magnitude(b: Builder, x: Complex) -> Value:
    return b.add(b.square(x.real), b.square(x.imag))


def magnitude(b: Builder, x: Complex) -> Value:
    return b.sqrt(squared_magnitude(b, x))


def angle(b: Builder, x: Complex) -> Value:
    return b.atan2(x.imag, x.real)


def conjugate(b: Builder, x: Complex) -> Complex:
    return Complex(x.real, b.neg(x.imag))


def multiply(b: Builder, x: Complex, y: Complex) -> Complex:
    real = b.sub(b.mul(x.real, y.real), b.mul(x.imag, y.imag))
    return Complex(real, b.add(b.mul(x.real, y.imag), b.mul(x.imag, y.real)))


def exponential(b: Builder, x: Complex) -> Complex:
    return from_polar(b, b.exp(x.real), x.imag)


def on_both_parts(linear: Callable[[Sequence[Any]], list[Any]], operands: Sequence[Any]) -> list[Any]:
    """Apply a linear operator, which takes the real and the imaginary parts of complex operands separately."""
    if not any(isinstance(operand, Complex) for operand in operands):
        return linear(operands)
    real = linear([operand.real if isinstance(operand, Complex) else operand for operand in operands])
    imag = linear([operand.imag if isinstance(operand, Complex) else operand for operand in operands])
    return list(map(Complex, real, imag))
