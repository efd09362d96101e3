"""Compute in another element type throughout, for a runtime that lacks one."""

from __future__ import annotations

from collections.abc import Mapping

from nnferry.ir import FLOAT16, FLOAT32, FLOAT64, Builder, DType, Graph, Value
from nnferry.passes.simplify import simplify


def retype(graph: Graph, types: Mapping[DType, DType], keep_interface: bool = False) -> bool:
    """Replace each old type with its new one, and tell whether there was any. Constants are cast, unchecked.

    With `keep_interface`, casts keep the types of the graph's own inputs and outputs.
    Compressed weights stay as they are stored.
    """
    input_types = [value.dtype for value in graph.inputs]
    output_types = [value.dtype for value in graph.outputs]
    changed = False
    constants: dict[Value, Value] = {}
    for nested in list(graph.graphs()):
        b = Builder(nested)
        for value in [*nested.inputs, *(value for node in nested for value in node.outputs)]:
            if value.dtype in types:
                value.type = value.type._replace(dtype=types[value.dtype])
                changed = True
        for node in [*nested, nested.sink]:
            if node.op == "cast":
                node.attrs["dtype"] = node.output.dtype
            for position, operand in enumerate(node.inputs):
                if operand is not None and operand.is_constant and operand.dtype in types and node.op != "dequantize":
                    if operand not in constants:
                        constants[operand] = b.cast(operand, dtype=types[operand.dtype])
                    node.set_input(position, constants[operand])
                    changed = True
    if changed:
        if keep_interface:
            _restore_interface(graph, input_types, output_types)
        simplify(graph)
    return changed


def compute_in_float32(graph: Graph, runtime: str) -> None:
    for dtype in (FLOAT16, FLOAT64):
        if retype(graph, {dtype: FLOAT32}):
            graph.note(f"{runtime} holds and computes {dtype.name} tensors as float32")


def _restore_interface(graph: Graph, input_types: list[DType], output_types: list[DType]) -> None:
    b = Builder(graph, graph.sink.next)
    for value, dtype in zip(graph.inputs, input_types, strict=True):
        if value.dtype != dtype:
            uses = list(value.uses)
            inner = value.dtype
            value.type = value.type._replace(dtype=dtype)
            widened = b.cast(value, dtype=inner)
            for node, position in uses:
                node.set_input(position, widened)
    b = Builder(graph)
    graph.sink.set_inputs(
        [b.cast(value, dtype=dtype) for value, dtype in zip(graph.outputs, output_types, strict=True)]
    )
