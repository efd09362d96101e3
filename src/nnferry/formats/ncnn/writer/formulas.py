"""Elementwise arithmetic on blobs and numbers, for the kernels that take several layers."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from nnferry.formats.ncnn.writer.emitter import Emitter
from nnferry.formats.ncnn.writer.layout import Layout
from nnferry.formats.ncnn.writer.net import Blob, Settings
from nnferry.ir import FLOAT32, Dim, Node, Value
from nnferry.ir.types import broadcast_shapes
from nnferry.ops.quantization import is_stored

Term: TypeAlias = "Blob | float"

# BinaryOp's number, that with the operands swapped, and the same on two numbers.
BINARY: dict[str, tuple[int, int, Callable[[float, float], float]]] = {
    "add": (0, 0, np.add),
    "sub": (1, 7, np.subtract),
    "mul": (2, 2, np.multiply),
    "div": (3, 8, np.divide),
    "maximum": (4, 4, np.maximum),
    "minimum": (5, 5, np.minimum),
    "atan2": (10, 11, np.arctan2),
}
UNARY = {
    "abs": 0, "neg": 1, "floor": 2, "ceil": 3, "square": 4, "sqrt": 5, "exp": 7, "sin": 9, "cos": 10, "tan": 11,
    "asin": 12, "acos": 13, "atan": 14, "round": 18, "trunc": 19,
}  # fmt: skip
_LARGEST_EXPONENT = 15  # of float16
_BLIND_TO_DEPTH = ("Erf", "Log", "Power", "Shrink", "Threshold")  # before 20260526, they skip most of a 4-D Mat
_SUM = 0  # Reduction's


class Formula:
    def __init__(self, out: Emitter) -> None:
        self._out = out

    def binary(self, name: str, x: Term, y: Term) -> Term:
        number, swapped, on_numbers = BINARY[name]
        if isinstance(x, Blob) and not isinstance(y, Blob) and math.isinf(y):  # no setting can spell it
            y = self._out.constant(np.full([1] * len(x.mat), y, FLOAT32))
        elif isinstance(y, Blob) and not isinstance(x, Blob) and math.isinf(x):
            x = self._out.constant(np.full([1] * len(y.mat), x, FLOAT32))
        if isinstance(x, Blob) and isinstance(y, Blob):
            return self._out.add("BinaryOp", [x, y], {0: number}, broadcast_shapes(x.mat, y.mat))
        if isinstance(x, Blob):
            assert not isinstance(y, Blob)
            return x if (name, y) in (("mul", 1), ("add", 0)) else self.layer("BinaryOp", x, {0: number, 1: 1, 2: y})
        if isinstance(y, Blob):
            return self.layer("BinaryOp", y, {0: swapped, 1: 1, 2: x})
        with np.errstate(all="ignore"):
            return float(np.float32(on_numbers(x, y)))

    def add(self, x: Term, y: Term) -> Term:
        return self.binary("add", x, y)

    def sub(self, x: Term, y: Term) -> Term:
        return self.binary("sub", x, y)

    def mul(self, x: Term, y: Term) -> Term:
        return self.binary("mul", x, y)

    def div(self, x: Term, y: Term) -> Term:
        """Builds with fast maths divide by a refined reciprocal, which may be a few units off in the last place."""
        if not isinstance(y, Blob) and abs(math.frexp(y)[0]) == 0.5 and abs(math.frexp(y)[1]) < _LARGEST_EXPONENT:
            return self.mul(x, 1 / y)
        return self.binary("div", x, y)

    def rounded_div(self, x: Term, y: Term) -> Term:
        """As IEEE 754 has it, for a quotient that is then rounded or compared. The remainder is Dekker's, so exact."""
        if not isinstance(y, Blob) and abs(math.frexp(y)[0]) == 0.5:
            return self.div(x, y)
        self._out.net.is_exact = True
        quotient, remainder = self.div(x, y), x
        for one, other in itertools.product(self._halves(quotient), self._halves(y)):
            remainder = self.sub(remainder, self.mul(one, other))
        return self.add(quotient, self.div(remainder, y))

    def _halves(self, x: Term) -> tuple[Term, Term]:
        """Each has 12 bits, so that the product of two fits float32."""
        scaled = self.mul(x, 2.0**12 + 1)
        upper = self.sub(scaled, self.sub(scaled, x))
        return upper, self.sub(x, upper)

    def unary(self, name: str, x: Term) -> Blob:
        return self.layer("UnaryOp", x, {0: UNARY[name]})

    def clip(self, x: Term, low: float, high: float) -> Term:
        return self.layer("Clip", x, {0: low, 1: high}) if isinstance(x, Blob) else min(max(x, low), high)

    def exceeds(self, x: Term, threshold: float) -> Blob:
        """1 or 0. NaN exceeds nothing."""
        return self.layer("Threshold", x, {0: threshold})

    def layer(self, type: str, x: Term, settings: Settings | None = None) -> Blob:
        x = self.blob(x)
        if len(x.mat) < 4 or type not in _BLIND_TO_DEPTH:
            return self._out.add(type, [x], settings)
        channels, depth, height, width = x.mat
        merged = self._out.reshaped(x, (channels, depth * height, width))
        return self._out.reshaped(self._out.add(type, [merged], settings), x.mat)

    def blob(self, x: Term) -> Blob:
        return x if isinstance(x, Blob) else self._out.constant(np.array([x], FLOAT32))

    def count(self, size: Dim) -> Term:
        """The size as a number, or as a blob of [1, 1]."""
        if isinstance(size, int):
            return float(size)
        self._out.net.is_exact = True
        return self._out.add("Reduction", [self._out.sizes.ones(size)], {0: _SUM, 4: 1, 5: 1}, (1, 1))

    def positions(self, size: Dim) -> Blob:
        """[1, size], counting from 0."""
        if isinstance(size, int):
            return self._out.constant(np.arange(size, dtype=FLOAT32)[None])
        return self.blob(self.sub(self.layer("CumulativeSum", self._out.sizes.ones(size), {0: 1}), 1.0))


def number_in(value: Value) -> float | None:
    """A constant's only element, if a setting can spell it."""
    number = value.scalar()
    return None if number is None or not math.isfinite(number) else float(np.float32(number))


def elementwise(out: Emitter, node: Node, formula: Callable[..., Term]) -> None:
    """`formula(f, *terms)` gives the result. Unless operands broadcast, they stay in the layout that one has."""
    tensors = [x for x in node.operands if number_in(x) is None]
    layout: Layout | None = None
    if all(_without_leading_ones(x) == _without_leading_ones(node.output) for x in tensors):
        layout = out.home(min(tensors or node.operands, key=is_stored))
    terms: list[Term] = []
    for position, x in enumerate(node.operands):
        if (number := number_in(x)) is not None:
            terms.append(number)
        else:
            terms.append(out.view(x, layout) if layout else out.aligned(node, position))
    f = Formula(out)
    out.result(node, f.blob(formula(f, *terms)), layout=layout)


def _without_leading_ones(x: Value) -> tuple[Dim, ...]:
    return x.shape[next((axis for axis, size in enumerate(x.shape) if size != 1), x.rank) :]
