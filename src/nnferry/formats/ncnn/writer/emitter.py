"""What kernels write through: the blobs that hold each value, in whatever layouts its users ask for.

A reshape or a cast adds no layer of its own. Layers that nothing reads in the end are dropped, so a kernel may look
past its operand's producer, and do that one's work too.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnferry.backend.target import data_type
from nnferry.formats.ncnn.writer import weights
from nnferry.formats.ncnn.writer.batch import BatchPlan, operand_axis, result_axis
from nnferry.formats.ncnn.writer.layout import Layout, Reshaper
from nnferry.formats.ncnn.writer.net import Blob, Net, Settings, size_settings
from nnferry.formats.ncnn.writer.sizes import Sizes
from nnferry.ir import FLOAT32, Array, Dim, Graph, Node, Value, dims
from nnferry.ops.quantization import is_stored, stored_form

_MULTIPLY = 2  # BinaryOp's


class Emitter:
    def __init__(self, graph: Graph) -> None:
        self.net = Net()
        self.sizes = Sizes(self.net)
        self.plan = BatchPlan(graph)
        self.add = self.net.add
        self._reshaper = Reshaper(self.net, self.sizes)
        self.reshaped = self._reshaper.within_batch
        self._views: dict[Value, dict[Layout, Blob]] = {}  # values with the same elements share one
        self._int32_views: dict[Value, dict[Layout, Blob]] = {}  # of the signed integer inputs, as the app gives them
        self._from_sizes: set[Value] = set()
        self.inputs = [self._input(value) for value in graph.inputs]

    def _input(self, value: Value) -> Blob:
        layout = Layout.of(value.shape, self.plan.of_end(value))
        self.net.source, self.net.is_exact = value.name or "", value.dtype.kind in "iu"
        hints = size_settings(layout.mat) if value.type.is_static else {}
        given = blob = self.add("Input", [], hints, layout.mat, batch=layout.batch)
        if value.dtype.kind == "i":
            self._int32_views[value] = {layout: given}
            mat = (*blob.mat[:2], dims.product(blob.mat[2:])) if len(blob.mat) > 3 else blob.mat
            blob = self.add("Dequantize", [self.reshaped(blob, mat)], weights=[weights.bare(np.ones(1, FLOAT32))])
            blob = self.reshaped(blob, layout.mat)
        self._views[value] = {layout: blob}
        return given

    def begin(self, node: Node) -> None:
        """Half precision would spoil integers, and the coordinates that follow from sizes."""
        variables = [x for x in node.operands if not is_stored(x)]
        if node.op == "shape" or (variables and self._from_sizes.issuperset(variables)):
            self._from_sizes.update(node.outputs)
        has_integers = data_type(node).kind in "iu" or node.output.dtype.kind in "iu"
        self.net.source = node.source
        self.net.is_exact = has_integers or node.output in self._from_sizes or node.op in ("gather", "gather_elements")

    def layout(self, node: Node, position: int | None = None) -> Layout:
        """That of an operand, or else of the first result, in which the node's batch axis is the blob's."""
        axis = self.plan.of_node(node)
        if position is None:
            return Layout.of(node.output.shape, axis)
        return Layout.of(node.input(position).shape, None if axis is None else operand_axis(node, position, axis))

    def mat_axis(self, node: Node, axis: int) -> int:
        batch = self.plan.of_node(node)
        return axis - (batch is not None and batch < axis)

    def operand(self, node: Node, position: int, mat: Sequence[Dim] | None = None) -> Blob:
        return self.view(node.input(position), self.layout(node, position), mat)

    def aligned(self, node: Node, position: int) -> Blob:
        """With as many axes as the result. Between other ranks, ncnn does not broadcast as NumPy does."""
        x = node.input(position)
        return self.view(x, Layout.of((1,) * (node.output.rank - x.rank) + x.shape, self.plan.of_node(node)))

    def view(self, value: Value, layout: Layout, mat: Sequence[Dim] | None = None) -> Blob:
        """`mat` gives the same elements other axes."""
        views = self._views.setdefault(value, {})
        if mat is not None and layout.axis == 0:
            layout, mat = layout._replace(mat=tuple(mat)), None
        if is_stored(value) and layout not in views:
            flat = Layout(layout.mat if layout.batch == 1 else (value.size,))
            views[flat] = views.get(flat) or self._stored(value, flat)
        return self.reshaped(self._among(views, layout), mat or layout.mat)

    def int32_view(self, value: Value, layout: Layout, mat: Sequence[Dim]) -> Blob:
        return self.reshaped(self._among(self._int32_views[value], layout), mat)

    def _among(self, views: dict[Layout, Blob], layout: Layout) -> Blob:
        if layout not in views:
            nearest = next(filter(layout.keeps_batch_of, views), next(iter(views)))
            views[layout] = self._reshaper.between(views[nearest], nearest, layout)
        return views[layout]

    def home(self, value: Value) -> Layout:
        """The layout in which the value was computed."""
        return next(iter(self._views.get(value, ())), Layout((value.size,)))

    def _stored(self, value: Value, layout: Layout) -> Blob:
        ratios, params = weights.channel_ratios(value), (stored_form(value) or (None, None))[1]
        if ratios is None or params is None:
            return self.net.constant(weights.tagged(value), layout.mat)
        mat = around(value.shape, params.axis or 0)
        factors = [self.net.constant(weights.tagged(value), mat), self.constant(ratios.reshape(1, -1, 1))]
        return self.reshaped(self.add("BinaryOp", factors, {0: _MULTIPLY}), layout.mat)

    def constant(self, array: Array) -> Blob:
        return self.net.constant(weights.tagged(array), array.shape)

    def alias(self, node: Node) -> None:
        """The result has operand 0's numbers, in the same order."""
        x = node.input(0)
        if is_stored(x):
            self.view(x, self.home(x))
        self._views[node.output] = self._views[x]
        if x in self._int32_views:
            self._int32_views[node.output] = self._int32_views[x]

    def result(self, node: Node, blob: Blob, index: int = 0, layout: Layout | None = None) -> None:
        """The blob may have other axes than the layout, if it has the same elements."""
        value, axis = node.outputs[index], self.plan.of_node(node)
        layout = layout or Layout.of(value.shape, None if axis is None else result_axis(node, index, axis))
        if layout.axis == 0:
            layout = layout._replace(mat=blob.mat)
            blob.name = blob.name or value.name  # only now are its elements in the source's order
        self._views[value] = {layout: self.reshaped(blob, layout.mat)}

    def compute(self, node: Node, type: str, bottoms: Sequence[Blob], settings: Settings) -> None:
        """One layer, whose top has the result's own layout."""
        self.result(node, self.add(type, bottoms, settings, self.layout(node).mat))


def around(shape: Sequence[Dim], axis: int) -> tuple[Dim, Dim, Dim]:
    """The axis, between the others merged."""
    return dims.product(shape[:axis]), shape[axis], dims.product(shape[axis + 1 :])
