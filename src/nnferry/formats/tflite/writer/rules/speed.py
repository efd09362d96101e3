"""Equal forms that XNNPACK takes. Each operator that it leaves to the plain kernels splits the graph in two."""

from __future__ import annotations

import math

import numpy as np

from nnferry.ir import Builder, Node, Value, dims
from nnferry.ops.slicing import slice_axis
from nnferry.passes.rewrite import Rules

RULES = Rules()

DELEGATED_PARTS = 5  # of a concatenation
_LONGEST_LISTED_AXIS = 1 << 20


@RULES.on("concat")
def nest_long_concat(b: Builder, node: Node) -> Value | None:
    parts = node.operands
    axis = node.attrs["axis"]
    if len(parts) <= DELEGATED_PARTS or not node.output.is_float:
        return None
    starts = range(0, len(parts), DELEGATED_PARTS)
    return b.concat(*(b.concat(*parts[start : start + DELEGATED_PARTS], axis=axis) for start in starts), axis=axis)


@RULES.on("tile")
def convert_tile_to_concat(b: Builder, node: Node) -> Value | None:
    x = node.input(0)
    repeats = node.input(1)
    if not x.is_float or x.is_constant or not repeats.is_constant:
        return None
    if not all(0 < count <= DELEGATED_PARTS for count in repeats.elements()):
        return None
    for axis, count in reversed(list(enumerate(repeats.elements()))):
        x = b.concat(*[x] * count, axis=axis)
    return x


@RULES.on("pad")
def convert_pad_to_concat(b: Builder, node: Node) -> Value | None:
    """MIRROR_PAD is some 25 times slower than this, or than the gathers that serve dynamic sizes."""
    x = node.input(0)
    pads = node.input(1)
    mode = node.attrs["mode"]
    if mode == "constant" or not pads.is_constant:
        return None
    padded = [(axis, pair) for axis, pair in enumerate(pads.array().reshape(2, -1).T.tolist()) if any(pair)]
    sizes = {axis: size for axis, _ in padded if isinstance(size := x.shape[axis], int)}
    if len(sizes) < len(padded):
        return None
    if not all(dims.surely_le(node.output.shape[axis], _LONGEST_LISTED_AXIS) for axis, _ in padded):
        return None
    for axis, (before, after) in padded:
        sources = np.pad(np.arange(sizes[axis]), (before, after), mode).tolist()
        head, tail = (_picked(b, x, axis, part) for part in (sources[:before], sources[len(sources) - after :]))
        x = b.concat(*head, x, *tail, axis=axis)
    return x


def _picked(b: Builder, x: Value, axis: int, positions: list[int]) -> list[Value]:
    if len(positions) > DELEGATED_PARTS:
        return [b.gather(x, positions, axis=axis)]
    parts = [slice_axis(b, x, axis, position, position + 1) for position in positions]
    return [b.concat(*parts, axis=axis)] if len(parts) > 2 else parts


@RULES.on("pow")
def expand_simple_pow(b: Builder, node: Node) -> Value | None:
    x, y = node.operands
    if not x.is_float or y.rank > x.rank or (exponent := y.scalar()) not in (-2, -1, -0.5, 0.5, 1, 1.5, 2, 3, 4):
        return None
    squares, has_odd_factor = divmod(int(abs(exponent)), 2)
    factors = [b.sqrt(x)] if exponent % 1 else []
    if has_odd_factor:
        factors.append(x)
    if squares:
        factors += [b.square(x)] * squares
    power = factors[0] if len(factors) == 1 else b.mul(*factors)
    return b.reciprocal(power) if exponent < 0 else power


@RULES.on("hard_sigmoid")
def convert_hard_sigmoid_to_relu6(b: Builder, node: Node) -> Value:
    (x,) = node.operands
    slope = 6 * node.attrs["alpha"]
    x = x if math.isclose(slope, 1, rel_tol=1e-7) else b.mul(x, slope)
    return b.mul(b.clip(b.add(x, 6 * node.attrs["beta"]), low=0.0, high=6.0), 1 / 6)


@RULES.on("prelu")
def convert_prelu_to_leaky_relu(b: Builder, node: Node) -> Value | None:
    x, slope = node.operands
    is_single = x.is_float and slope.scalar() is not None and slope.rank <= x.rank
    return b.leaky_relu(x, slope=slope.scalar()) if is_single else None


@RULES.on("elu")
def scale_unit_elu(b: Builder, node: Node) -> Value | None:
    """ELU has no alpha, but its result is negative just where alpha applies."""
    return None if node.attrs["alpha"] == 1 else b.leaky_relu(b.elu(node.input(0)), slope=node.attrs["alpha"])
