"""Put operands in the form that a kernel needs."""

from __future__ import annotations

from nnferry.backend.rules.empty import reduce_something
from nnferry.backend.rules.rank import PORTABLE_RANK
from nnferry.formats.tflite.writer.ops.slicing import has_full_bounds
from nnferry.ir import INT32, Builder, Node, Value
from nnferry.ops.movement import reshape_to
from nnferry.ops.reductions import reverse_order
from nnferry.ops.scattering import as_rows
from nnferry.ops.slicing import END
from nnferry.passes.adapters import move_axis_last
from nnferry.passes.rewrite import Rules, reapply

RULES = Rules()
RULES.on("softmax", "log_softmax", "top_k")(move_axis_last)
RULES.on("reduce_sum", "reduce_mean", "reduce_max", "reduce_min")(reduce_something)  # or old releases write nothing


@RULES.on("top_k")
def reverse_smallest_top_k(b: Builder, node: Node) -> list[Value] | None:
    if node.attrs["largest"]:
        return None
    values, positions = reapply(b, node, reverse_order(b, node.input(0)), node.input(1), largest=True)
    return [reverse_order(b, values), positions]


@RULES.on("slice")
def give_slice_every_axis(b: Builder, node: Node) -> Value | None:
    x, starts, ends = node.operands
    if (starts.is_constant and ends.is_constant) or has_full_bounds(node):
        return None

    def spread(vector: Value, default: int) -> Value:
        bounds: list[int | Value] = [default] * x.rank
        for index, (axis, known) in enumerate(zip(node.attrs["axes"], vector.elements(), strict=True)):
            if isinstance(known, int):
                bounds[axis] = max(-END, min(known, END))
                continue
            bound = b.gather(vector, [index], axis=0)
            may_overflow = known is None and vector.dtype != INT32
            bounds[axis] = b.maximum(b.minimum(bound, END), -END) if may_overflow else bound
        return b.value(bounds, INT32)

    steps = dict(zip(node.attrs["axes"], node.attrs["steps"], strict=True))
    axes = range(x.rank)
    return b.slice(x, spread(starts, 0), spread(ends, END), axes=axes, steps=[steps.get(axis, 1) for axis in axes])


@RULES.on("atan2")
def broadcast_atan2_operands(b: Builder, node: Node) -> Value | None:
    """ATAN2 does not broadcast."""
    y, x = node.operands
    shape = list(node.output.shape)
    return None if y.shape == x.shape else b.atan2(b.broadcast_to(y, shape), b.broadcast_to(x, shape))


@RULES.on("floor_div")
def guard_floor_div_against_zero(b: Builder, node: Node) -> Value | None:
    """FLOOR_DIV fails on a zero divisor, even among floats."""
    x, y = node.operands
    if not x.is_float or (y.is_constant and y.array().all()):
        return None
    return b.where(b.equal(y, 0), b.div(x, y), b.round(b.div(b.sub(x, b.mod(x, y)), y)))


@RULES.on("scatter_nd")
def flatten_scatter_to_rows(b: Builder, node: Node) -> Value | None:
    """The kernels address one axis with a list of positions."""
    x, indices, updates = node.operands
    if indices.shape[1:] == (1,) and x.rank <= PORTABLE_RANK:
        return None
    rows, positions, updates = as_rows(b, x, indices, updates)
    return reshape_to(b, reapply(b, node, rows, b.unsqueeze(positions, axes=[1]), updates)[0], x.shape)


@RULES.on("scatter_nd")
def convert_scatter_to_gather(b: Builder, node: Node) -> Value | None:
    """No kernel replaces several rows, but one finds each row's last update."""
    x, indices, updates = node.operands
    if node.attrs["reduction"] != "none" or indices.shape[1:] != (1,) or indices.shape[0] == 1:
        return None
    rows = x.shape[0]
    count = indices.shape[0]
    own, updated = (b.cast(b.range(start, end, 1), dtype=INT32) for start, end in ((0, rows), (rows, rows + count)))
    return b.gather(b.concat(x, updates, axis=0), b.scatter_nd(own, indices, updated, reduction="max"), axis=0)
