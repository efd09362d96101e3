"""If and Loop."""

from __future__ import annotations

from nnferry.backend.target import Kernels
from nnferry.formats.onnx.writer.emitter import Emitter, declare
from nnferry.formats.onnx.writer.operands import ANY
from nnferry.ir import BOOL, INT64, Node, TensorType, Value
from nnferry.ops.loops import stacking_concats

KERNELS: Kernels[Emitter] = Kernels()


@KERNELS.emits("if", types=ANY)
def conditional(out: Emitter, node: Node) -> None:
    condition, *captured = node.operands
    proto = out.node("If", [condition], node.outputs)
    for attribute, graph in (("then_branch", node.attrs["then"]), ("else_branch", node.attrs["otherwise"])):
        inner = out.subgraph(proto, attribute, dict(zip(graph.inputs, captured, strict=True)))
        for step in graph:
            inner.emit(inner, step)
        for value in graph.outputs:
            declare(inner.proto.output, inner.name(value), value.type)


@KERNELS.emits("while", types=ANY)
def loop(out: Emitter, node: Node) -> None:
    """Variables that only collect rows become scan outputs, which the runtime stacks without copying each time."""
    condition, *operands = node.operands
    body = node.attrs["body"]
    count = len(node.outputs)
    stacked = stacking_concats(node)
    carried = [position for position in range(count) if position not in stacked]
    if not carried:
        stacked = {}
        carried = list(range(count))
    rows = [out.file.fresh_name() for _ in stacked]
    proto = out.node(
        "Loop",
        [None, condition, *(operands[position] for position in carried)],
        [*(node.outputs[position] for position in carried), *rows],
    )
    inner = out.subgraph(proto, "body", dict(zip(body.inputs[count:], operands[count:], strict=True)))
    for dtype in (INT64, BOOL):  # the iteration number and the condition, which the body does not read
        declare(inner.proto.input, out.file.fresh_name(), TensorType(dtype, ()))
    for position in carried:
        declare(inner.proto.input, inner.name(body.inputs[position]), body.inputs[position].type)
    for step in body:
        if step not in stacked.values():
            inner.emit(inner, step)
    for value in (body.outputs[0], *(body.outputs[1 + position] for position in carried)):
        declare(inner.proto.output, inner.name(value), value.type)
    for name, (position, concat) in zip(rows, stacked.items(), strict=True):
        row = concat.input(1)
        declare(inner.proto.output, inner.step("Squeeze", row, [0]), row.type.with_shape(row.shape[1:]))
        _append_rows(out, operands[position], name, row, node.outputs[position])


def _append_rows(out: Emitter, start: Value, rows: str, row: Value, result: Value) -> None:
    if not row.type.is_static:  # after no iterations, the runtime gives every dynamic size as 0
        shape = out.step("Concat", out.step("Shape", rows, end=1), out.step("Shape", start, start=1), axis=0)
        rows = out.step("Reshape", rows, shape, allowzero=1)
    out.node("Concat", [start, rows], [result], axis=0)
