"""Exact equivalents of what the accelerator refuses or gets wrong."""

from __future__ import annotations

from collections.abc import Sequence

from nnferry.backend.half.masks import has_infinite_mask
from nnferry.backend.legalize import expand
from nnferry.backend.rules.dtype import SMALL_INTEGERS, widen
from nnferry.backend.rules.rank import PORTABLE_RANK
from nnferry.backend.rules.unroll import unroll
from nnferry.backend.target import Kernels, Target
from nnferry.formats.tflite.writer import target as litert
from nnferry.formats.tflite.writer.emitter import Emitter, ints
from nnferry.formats.tflite.writer.fixed_sizes import is_static
from nnferry.formats.tflite.writer.gpu import lanes, ranks
from nnferry.formats.tflite.writer.operands import direct, is_float
from nnferry.formats.tflite.writer.ops import slicing
from nnferry.formats.tflite.writer.rules.int32 import rank_limit
from nnferry.ir import BOOL, INT32, OPS, Builder, Node, Value, dims
from nnferry.ops import RESHAPES
from nnferry.ops.arithmetic import signed_power
from nnferry.ops.elementwise import ELEMENTWISE
from nnferry.ops.quantization import is_stored
from nnferry.ops.slicing import slice_extent
from nnferry.passes.adapters import broadcast_operands
from nnferry.passes.rewrite import Rules, reapply

UNROLLING = unroll()
_RULES = Rules(
    widen(SMALL_INTEGERS, "where", "tile", "pad", "concat"),  # on bytes, some of these crash it
    widen({BOOL: INT32}, "tile"),
)
_LAST = Rules()  # LiteRT's own rules have shorter forms of some of these
_KERNELS: Kernels[Emitter] = Kernels()


@_RULES.on("leaky_relu")
def expand_steep_leaky_relu(b: Builder, node: Node) -> Value | None:
    """Its kernel takes the larger of x and the product."""
    (x,) = node.operands
    slope = node.attrs["slope"]
    return None if 0 < slope <= 1 else b.add(b.relu(x), b.mul(b.minimum(x, 0), slope))


@_RULES.on("cumsum")
def expand_cumsum_options(b: Builder, node: Node) -> Value | Sequence[Value] | None:
    """Its kernel ignores them, and takes no integers."""
    is_plain = node.output.is_float and not (node.attrs["exclusive"] or node.attrs["reverse"])
    return None if is_plain else _expand_if_static(b, node)


@_RULES.on("pad")
def convert_pad_to_concat(b: Builder, node: Node) -> Value | Sequence[Value] | None:
    """It ignores the fill, loses integers, and cannot make a batch of a single entry."""
    fill = node.optional_input(2)
    is_misread = (fill is not None and fill.scalar() != 0) or not node.output.is_float
    is_misread = is_misread or _gains_a_batch(node.input(0), node.output)
    return _expand_if_static(b, node) if is_misread and node.attrs["mode"] == "constant" else None


def _gains_a_batch(x: Value, result: Value) -> bool:
    return x.rank == result.rank == PORTABLE_RANK and x.shape[0] == 1 and result.shape[0] != 1


@_RULES.on("softmax")
def expand_softmax_of_infinite_mask(b: Builder, node: Node) -> Value | Sequence[Value] | None:
    """Its kernel keeps a running maximum, and so gives NaN for a row that starts with -inf."""
    return _expand_if_static(b, node) if has_infinite_mask(node.input(0)) else None


@_RULES.on("log_softmax", "arg_min", "arg_max", "broadcast_to", "split", "scatter_nd")
def _expand_if_static(b: Builder, node: Node) -> Value | Sequence[Value] | None:
    """ARG_MAX counts the channels' padding, a SPLIT whose parts are joined in another order is dropped, and the
    segment operators are sized while they run. It lacks the others.
    """
    return expand(b, node) if is_static(node) else None


@_RULES.on("div", "floor_div", "mod")
def broadcast_integer_division(b: Builder, node: Node) -> list[Value] | None:
    """It is kept on the CPU by a fifth axis, at which older releases cannot broadcast."""
    shape = node.output.shape
    if node.output.dtype != INT32 or not is_static(node) or all(x.shape == shape for x in node.operands):
        return None
    return broadcast_operands(b, node)


@_RULES.on("slice")
def convert_reversal_to_gather(b: Builder, node: Node) -> Value | None:
    if not (is_static(node) and slicing.has_constant_bounds(node)) or min(node.attrs["steps"]) > 0:
        return None
    x = node.input(0)
    for axis, positions in enumerate(_positions(node)):
        x = x if positions == range(node.input(0).type.static_shape[axis]) else b.gather(x, list(positions), axis=axis)
    return x


def _positions(node: Node) -> list[range]:
    """Those that a slice takes along each axis."""
    bounds = zip(node.input(0).type.static_shape, slicing.bounds(node), strict=True)
    extents = [(*(slice_extent(size, *bound) or ()), bound[2]) for size, bound in bounds]
    return [range(first, first + count * step, step) for first, count, step in extents]


@_RULES.on("where")
def broadcast_choices(b: Builder, node: Node) -> Value | None:
    condition, *choices = node.operands
    shape = node.output.shape
    fits = [x.shape == shape or (x.is_constant and not x.rank) for x in choices]
    if all(fits) or not is_static(node) or len(shape) > PORTABLE_RANK:
        return None
    return b.where(
        condition, *(x if fit else b.broadcast_to(x, list(shape)) for x, fit in zip(choices, fits, strict=True))
    )


@_RULES.on("matmul")
def broadcast_batches(b: Builder, node: Node) -> list[Value] | None:
    batch = node.output.shape[:-2]
    if all(dims.product(x.shape[:-2]) == dims.product(batch) for x in node.operands) or not is_static(node):
        return None
    return reapply(b, node, *(b.broadcast_to(x, [*batch, *x.shape[-2:]]) for x in node.operands))


@_LAST.on()
def repeat_operand_for_batch_of_constant(b: Builder, node: Node) -> list[Value] | None:
    """Beside a float constant, it takes the batch to be that of the other operand."""
    broadcasts = OPS[node.op].axis_rule is ELEMENTWISE and node.op != "concat"
    if not broadcasts or len(node.inputs) != 2 or not is_static(node):
        return None
    computed = [x for x in node.operands if not is_stored(x)]
    if len(computed) != 1 or not (x := computed[0]).is_float or not _gains_a_batch(x, node.output):
        return None
    repeated = b.tile(x, [node.output.shape[0], 1, 1, 1])
    return reapply(b, node, *(repeated if each is x else each for each in node.operands))


@_LAST.on("pow")
def guard_pow_against_negative_base(b: Builder, node: Node) -> Value | None:
    """Its kernel gives NaN for one, even with a whole exponent."""
    x, y = node.operands
    is_fraction = y.is_constant and (y.array() % 1).all()
    if not x.is_float or is_fraction or _is_magnitude(x):
        return None
    return signed_power(b, x, y, b.pow(b.abs(x), y))


def _is_magnitude(x: Value) -> bool:
    while (reshape := x.made_by(*RESHAPES)) is not None:
        x = reshape.input(0)
    return bool(x.made_by("abs") or (x.is_constant and (x.array() >= 0).all()))


_KERNELS.emits("exp", "log", "pow", "rsqrt", when=is_float)(direct)


@_KERNELS.emits(
    "slice", when=lambda node: is_static(node) and not slicing.as_block(node) and slicing.has_constant_bounds(node)
)
def strided_slice(out: Emitter, node: Node) -> None:
    """It does not clamp the bounds."""
    starts, ends, steps = zip(
        *((each[0], each[-1] + 1, each.step if len(each) > 1 else 1) for each in _positions(node)), strict=True
    )
    out.op("STRIDED_SLICE", [node.input(0), ints(starts), ints(ends), ints(steps)], node.outputs)


TARGET = Target(
    "TFLite",
    Rules(UNROLLING, litert.rules_for(rank_limit, _RULES), _LAST, ranks.RULES, lanes.RULES),
    Kernels(_KERNELS, litert.TARGET.kernels),
)
