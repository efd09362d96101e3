"""Resource variables. One that only the initialiser assigns is a constant. Any other, if read first, is state."""

from __future__ import annotations

from nnferry.formats.tflite.reader.model import SourceModel, SourceNode
from nnferry.formats.tflite.reader.table import NodeContext, reads
from nnferry.formats.tflite.reader.values import Resource, SourceValue
from nnferry.ir import Builder, TensorType, Value


@reads("CALL_ONCE")
def call_once(b: Builder, *, init_subgraph_index: int, ctx: NodeContext) -> list[SourceValue]:
    ctx.scope.call(b, init_subgraph_index, [], ctx.scope.state.initial)
    return []


@reads("VAR_HANDLE")
def var_handle(b: Builder, *, container: str | None, shared_name: str | None) -> Resource:
    return Resource(_name(container, shared_name))


def _name(container: str | None, shared_name: str | None) -> str:
    return f"{container}/{shared_name}" if container else shared_name or "variable"


@reads("ASSIGN_VARIABLE", numbers="raw")
def assign_variable(b: Builder, variable: Resource, value: Value, *, ctx: NodeContext) -> list[SourceValue]:
    ctx.scope.resources[variable.name] = value
    return []


@reads("READ_VARIABLE", numbers="raw")
def read_variable(b: Builder, variable: Resource, *, ctx: NodeContext) -> Value:
    tensor = ctx.output()
    return current_value(ctx, variable.name, TensorType(tensor.dtype, tensor.declared_shape(), tensor.quant))


def current_value(ctx: NodeContext, name: str, declared: TensorType) -> Value:
    scope = ctx.scope
    state = ctx.scope.state
    if name not in scope.resources:
        if state.assigned is None:
            entry = scope.callers[0] if scope.callers else scope.subgraph.index
            state.assigned = _assigned_from(scope.model, entry)
        start = state.initial.get(name)
        if start is not None and state.assigned.isdisjoint((name, None)):
            scope.resources[name] = start
        else:
            scope.resources[name] = state.inputs.get(name) or state.add(name, name, start.type if start else declared)
    return scope.resources[name]


def _assigned_from(model: SourceModel, entry: int) -> set[str | None]:
    """The variables that a subgraph and those that it calls may assign. None is one whose handle is passed in."""
    assigned: set[str | None] = set()
    pending = [entry]
    seen = {entry}
    while pending:
        handles: dict[int, str] = {}
        for node in model.subgraph(pending.pop()).nodes:
            if node.code == "VAR_HANDLE":
                handles |= dict.fromkeys(node.outputs, _handle_name(node))
            elif node.code == "ASSIGN_VARIABLE":
                assigned.update(map(handles.get, node.inputs[:1]))
            elif node.code != "CALL_ONCE":
                pending += sorted(set(node.callees) - seen)
                seen.update(node.callees)
    return assigned


def _handle_name(node: SourceNode) -> str:
    options = node.options[1]
    return _name(getattr(options, "container", None), getattr(options, "shared_name", None))
