"""Give a graph channels-last image inputs and outputs."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence

import numpy as np

from nnferry.ir import OPS, Builder, Graph, Node, Value
from nnferry.ir.types import Tensors
from nnferry.support.record import Record

TO_LAST = (0, 2, 3, 1)
TO_FIRST = (0, 3, 1, 2)

_CHANNELS_FIRST_OPS = (
    *("conv", "conv_transpose", "deform_conv", "max_pool", "average_pool"),
    *("depth_to_space", "space_to_depth", "grid_sample", "roi_align"),
)
_AXIS_KEEPING_OPS = ("quantize", "dequantize", "identity")

_Axes = tuple[int, ...]  # for each axis of a value, the axis of the input or output that it came from


class ChannelsLast(Record):
    """An `EdgeTransform` of the rank-4 inputs and outputs that are not channels-last already."""

    inputs: Sequence[str]
    outputs: Sequence[str]

    @classmethod
    def of(cls, graph: Graph, usually_channels_last: bool) -> ChannelsLast:
        """The nearest convolution or pool tells where the channels are. Without one, the source's convention does."""
        usual = 3 if usually_channels_last else 1

        def is_first(value: Value, forwards: bool) -> bool:
            return value.rank == 4 and channel_axis(value, forwards, usual) != 3

        outputs = zip(graph.outputs, graph.output_names, strict=True)
        return cls(
            [value.name or "" for value in graph.inputs if is_first(value, forwards=True)],
            [name for value, name in outputs if is_first(value, forwards=False)],
        )

    def apply(self, graph: Graph) -> None:
        """Add transposes at the graph's edges, for the layout pass to cancel."""
        for position, old in enumerate(graph.inputs):
            if old.name in self.inputs:
                new = Value(old.type.with_shape(old.shape[axis] for axis in TO_LAST), old.name)
                new.graph = graph
                graph.inputs[position] = new
                b = Builder(graph, graph.sink.next, source=old.name or "")
                old.replace_uses_with(b.transpose(new, perm=TO_FIRST))
        for position, name in enumerate(graph.output_names):
            if name in self.outputs:
                value = graph.outputs[position]
                if value.name == name and value.producer is not None:
                    value.name = f"{name}@nchw"
                graph.sink.set_input(position, Builder(graph, source=name).transpose(value, perm=TO_LAST))
        if moved := ", ".join(dict.fromkeys([*self.inputs, *self.outputs])):
            graph.note(f"made channels-last (NHWC): {moved}")
        else:
            graph.note("no input or output had to be made channels-last")

    def to_file(self, feeds: Tensors) -> Tensors:
        return feeds | {name: np.ascontiguousarray(feeds[name].transpose(TO_LAST)) for name in self.inputs}

    def to_source(self, feeds: Tensors) -> Tensors:
        return feeds | {name: feeds[name].transpose(TO_FIRST) for name in self.inputs}

    def from_file(self, results: Tensors) -> Tensors:
        moved = [name for name in self.outputs if name in results and results[name].ndim == 4]
        return results | {name: results[name].transpose(TO_FIRST) for name in moved}


def channel_axis(start: Value, forwards: bool, usual: int) -> int:
    pending: deque[tuple[Value, _Axes]] = deque([(start, (0, 1, 2, 3))])
    seen = {start}
    while pending:
        value, axes = pending.popleft()
        for node in value.users if forwards else filter(None, [value.producer]):
            if node.op in _CHANNELS_FIRST_OPS and (not forwards or node.input(0) is value):
                return axes[1] if axes[1] in (1, 3) else usual
            for neighbor, moved in _across(node, axes, forwards):
                if neighbor not in seen:
                    seen.add(neighbor)
                    pending.append((neighbor, moved))
    return usual


def _across(node: Node, axes: _Axes, forwards: bool) -> Iterator[tuple[Value, _Axes]]:
    if node.op == "transpose":
        perm = node.attrs["perm"]
        axes = tuple(axes[perm[axis] if forwards else perm.index(axis)] for axis in range(4))
    elif node.op not in _AXIS_KEEPING_OPS and (node.op not in OPS or OPS[node.op].axis_rule is None):
        return
    for value in node.outputs if forwards else node.inputs:
        if value is not None and value.rank == 4 and not value.is_constant:
            yield value, axes
