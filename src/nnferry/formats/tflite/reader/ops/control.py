"""Subgraphs. A resource variable that a branch or a loop assigns is passed through it as a value."""

from __future__ import annotations

from collections.abc import Sequence

from nnferry.errors import UnsupportedError
from nnferry.formats.tflite.reader.ops.variables import current_value
from nnferry.formats.tflite.reader.plan import touches
from nnferry.formats.tflite.reader.table import NodeContext, as_value, reads
from nnferry.formats.tflite.reader.values import SourceValue
from nnferry.ir import BOOL, Builder, Value, require
from nnferry.ops.control import BranchBody, branch, loop


def _assigned_within(ctx: NodeContext) -> list[str]:
    """The variables that the operator's subgraphs may change. Handles can be passed in, so that is any of them."""
    scope = ctx.scope
    if not touches(scope.model, ctx.node, "ASSIGN_VARIABLE"):
        return []
    for name, start in scope.state.initial.items():
        current_value(ctx, name, start.type)
    return list(scope.resources)


def _results(
    items: Sequence[SourceValue], resources: dict[str, Value], assigned: Sequence[str], ctx: NodeContext
) -> list[Value]:
    if touches(ctx.scope.model, ctx.node, "ASSIGN_VARIABLE") and resources.keys() - set(assigned):
        raise UnsupportedError("a subgraph that uses a variable with no initial value")
    return [*(as_value(item, "a subgraph's result") for item in items), *(resources[name] for name in assigned)]


@reads("IF", numbers="raw")
def conditional(
    b: Builder,
    condition: Value,
    *arguments: SourceValue,
    then_subgraph_index: int,
    else_subgraph_index: int,
    ctx: NodeContext,
) -> list[Value]:
    scope = ctx.scope
    assigned = _assigned_within(ctx)

    def side(index: int) -> BranchBody:
        def build(b: Builder) -> list[Value]:
            resources = dict(scope.resources)
            return _results(scope.call(b, index, arguments, resources), resources, assigned, ctx)

        return build

    results = branch(b, condition, side(then_subgraph_index), side(else_subgraph_index))
    count = len(results) - len(assigned)
    scope.resources.update(zip(assigned, results[count:], strict=True))
    return results[:count]


@reads("WHILE", numbers="raw")
def while_loop(
    b: Builder, *initial: SourceValue, cond_subgraph_index: int, body_subgraph_index: int, ctx: NodeContext
) -> list[SourceValue]:
    """What the body hands on unchanged is not carried, so weights stay constants and sizes stay known."""
    scope = ctx.scope
    assigned = _assigned_within(ctx)
    source = scope.model.subgraph(body_subgraph_index)
    require(len(source.inputs) == len(source.outputs) == len(initial), "its body does not fit its variables")
    moving = [place for place, index in enumerate(source.outputs) if index != source.inputs[place]]

    def variables(carried: Sequence[Value]) -> tuple[list[SourceValue], dict[str, Value]]:
        changed = dict(zip(moving, carried, strict=False))
        items = [changed.get(place, item) for place, item in enumerate(initial)]
        return items, scope.resources | dict(zip(assigned, carried[len(moving) :], strict=True))

    def proceeds(b: Builder, carried: Sequence[Value]) -> Value:
        items, resources = variables(carried)
        before = dict(resources)
        verdicts = scope.call(b, cond_subgraph_index, items, resources)
        require(len(verdicts) == 1, f"its condition gives {len(verdicts)} results")
        if any(resources[name] is not value for name, value in before.items()):
            raise UnsupportedError("a condition that assigns a variable")
        verdict = as_value(verdicts[0], "its condition")
        require(verdict.dtype == BOOL, f"its condition is {verdict.type}")
        return verdict

    def body(b: Builder, carried: list[Value]) -> tuple[Value, list[Value]]:
        items, resources = variables(carried)
        items = scope.call(b, body_subgraph_index, items, resources)
        results = _results([items[place] for place in moving], resources, assigned, ctx)
        return proceeds(b, results), results

    start = _results([initial[place] for place in moving], scope.resources, assigned, ctx)
    items, resources = variables(loop(b, proceeds(b, start), start, body))
    scope.resources.update(resources)
    return items


@reads("STABLEHLO_COMPOSITE", ignores="name composite_attributes composite_attributes_format version", numbers="raw")
def composite(
    b: Builder, *arguments: SourceValue, decomposition_subgraph_index: int, ctx: NodeContext
) -> list[SourceValue]:
    """The name and the attributes only let a delegate recognise what the decomposition computes."""
    return ctx.scope.call(b, decomposition_subgraph_index, arguments, ctx.scope.resources)
