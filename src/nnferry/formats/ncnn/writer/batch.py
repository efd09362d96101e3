"""Which axis of each tensor is ncnn's batch.

Some layers decide it, as a convolution does. From those it spreads, both ways, through every op that treats the entries
of that axis apart. Sizes alone never give an input or an output a batch axis.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final

from nnferry.ir import OPS, Graph, Node, Shape, Value, dims
from nnferry.ops.elementwise import ELEMENTWISE

RECURRENT: Final = ("lstm", "gru", "rnn")
_ON_IMAGES = (
    "conv", "conv_transpose", "max_pool", "average_pool", "resize", "grid_sample", "roi_align", "depth_to_space",
    "space_to_depth",
)  # fmt: skip
_SWEEPS = 2
_MOST_AXES = 4  # of a Mat


class BatchPlan:
    def __init__(self, graph: Graph) -> None:
        self._nodes: dict[Node, int] = {}  # the axis of the first result
        self._values: dict[Value, int] = {x: 0 for x in graph.inputs if x.rank > _MOST_AXES}
        nodes = list(graph)
        for node in nodes:
            if (axis := _required_axis(node)) is not None:
                self._choose(node, axis)
        for _ in range(_SWEEPS):
            for node in (*reversed(nodes), *nodes):
                if node not in self._nodes and (axis := self._neighbours_axis(node)) is not None:
                    self._choose(node, axis)

    def of_node(self, node: Node) -> int | None:
        """Inside the model a leading 1 is dropped anyway, since ncnn packs the outermost axis for SIMD."""
        if node not in self._nodes and node.output.rank > 1 and node.output.shape[0] == 1 and 0 in free_axes(node):
            return 0
        return self._nodes.get(node)

    def of_end(self, value: Value) -> int | None:
        if value.rank > _MOST_AXES:
            return self._values.get(value, 0)
        return self._values.get(value) if value.rank > 1 else None

    def _choose(self, node: Node, axis: int) -> None:
        self._nodes[node] = axis
        for index, value in enumerate(node.outputs):
            self._values[value] = result_axis(node, index, axis)
        for position, operand in enumerate(node.inputs):
            if operand and not operand.is_constant and (own := operand_axis(node, position, axis)) is not None:
                self._values.setdefault(operand, own)

    def _neighbours_axis(self, node: Node) -> int | None:
        wanted = [self._values[value] for value in node.outputs if value in self._values]
        given = [(position, self._values[x]) for position, x in enumerate(node.inputs) if x in self._values]
        if not wanted and not given:
            return None
        free = free_axes(node)
        kept = (axis for position, own in given for axis in free if operand_axis(node, position, axis) == own)
        return next((axis for axis in (*kept, *wanted) if axis in free), None)


def highest_rank(node: Node) -> int:
    """A fifth axis must be the batch. A fixed one is better merged, which old releases can run too."""
    size = node.output.shape[0] if node.output.rank else 0
    return _MOST_AXES + (0 in free_axes(node) and (size == 1 or not isinstance(size, int)))


def _required_axis(node: Node) -> int | None:
    if node.op in RECURRENT:
        return 1
    if node.op in _ON_IMAGES or (node.op == "attention" and node.output.rank == 4):
        return 0
    is_wide = node.output.rank > _MOST_AXES and not OPS[node.op].reshapes
    return 0 if is_wide and highest_rank(node) > _MOST_AXES else None


def free_axes(node: Node) -> Sequence[int]:
    """The axes of the result whose entries are computed apart."""
    shape, op = node.output.shape, node.op
    axes = range(len(shape))
    if op in _ON_IMAGES:
        return [0]
    if op in ("linear", "matmul", "attention"):
        return axes[: {"linear": -1, "matmul": -2, "attention": -3}[op]]
    if op in ("gather", "gather_elements"):
        return [0] if len(shape) > 1 and (node.attrs["axis"] or node.input(1).rank > 1) else []
    if OPS[op].reshapes:
        return [axis for axis in axes if _same_axis(shape, node.input(0).shape, axis) is not None]
    if op in ("pad", "tile"):
        amounts = node.input(1).elements()
        return [axis for axis in axes if set(amounts[axis :: len(shape)]) == {int(op == "tile")}]
    if op == "broadcast_to":
        return [axis for axis, size in zip(axes[::-1], node.input(0).shape[::-1], strict=False) if size == shape[axis]]
    if "axis" in node.attrs or "axes" in node.attrs:
        return [axis for axis in axes if axis not in node.attrs.get("axes", [node.attrs.get("axis")])]
    return axes if op in ("transpose", "identity") or OPS[op].axis_rule is ELEMENTWISE else []


def operand_axis(node: Node, position: int, axis: int) -> int | None:
    """The operand's axis that the result's stands for. None if the operand serves every entry of the batch."""
    op, x = OPS[node.op], node.input(position)
    if node.op in RECURRENT:
        return 1 if position == 0 else 0 if position > 2 and x.rank == 2 else None
    if node.op == "gather":
        return 0 if position == (node.attrs["axis"] == 0) else None
    if node.op in ("where", "gather_elements", "roi_align"):
        is_shared = node.op == "roi_align" and position == 2
    else:
        is_shared = position in op.index_operands or (op.has_weights and position > 0)
    if is_shared:
        return None
    if node.op == "transpose":
        return int(node.attrs["perm"][axis])
    if op.reshapes:
        return _same_axis(node.output.shape, x.shape, axis)
    own = axis if node.op in _ON_IMAGES else axis - node.output.rank + x.rank
    return own if own >= 0 else None


def result_axis(node: Node, index: int, axis: int) -> int:
    return 0 if node.op in RECURRENT and index else axis


def _same_axis(shape: Shape, other: Shape, axis: int) -> int | None:
    """Where a reshape leaves an axis whole. One of size 1 may also have moved."""
    equal = [own for own, size in enumerate(other) if size == shape[axis]]
    in_place = (own for own in equal if dims.product(other[:own]) == dims.product(shape[:axis]))
    return next(in_place, equal[0] if len(equal) == 1 and shape[axis] == 1 else None)
