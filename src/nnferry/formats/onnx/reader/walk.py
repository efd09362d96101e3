"""Read a planned graph, subgraph or function, node by node."""

from __future__ import annotations

import copy
import functools
from collections.abc import Iterator, Sequence
from typing import Any

from nnferry.errors import InvalidModelError
from nnferry.formats.onnx.reader.body import Body, Continuation, give_results
from nnferry.formats.onnx.reader.branches import ForkError, Side, fork, only_side_that_runs
from nnferry.formats.onnx.reader.model import SourceModel, check_depth, domain_name, opsets_of
from nnferry.formats.onnx.reader.plan import Plan, SourceNode
from nnferry.formats.onnx.reader.table import NodeContext, find_operator, why_unsupported
from nnferry.formats.onnx.reader.values import Absent, Narrow, RankError, SourceValue
from nnferry.frontend.context import InvalidNodeError, RefusedNodesError, Walk
from nnferry.ir import Builder, Value, require
from nnferry.ops.control import RankMismatchError
from nnferry.support.refusals import Cause
from nnferry.wire.proto_schema import Message


class _NodeRankError(InvalidNodeError, RankError):
    pass


class Scope:
    def __init__(
        self,
        model: SourceModel,
        plan: Plan,
        opsets: dict[str, int],
        outer: Scope | None = None,
        attributes: dict[str, Any] | None = None,
        prefix: str = "",
        depth: int = 0,
    ) -> None:
        self.model = model
        self.plan = plan
        self.opsets = opsets
        self.outer = outer
        self.attributes = attributes or {}  # of the function call that this is within
        self.prefix = prefix
        self.depth = depth
        self.items: dict[str, SourceValue | None] = {}  # None is an input that a call leaves out

    def read(
        self, b: Builder, arguments: Sequence[SourceValue | None], then: Continuation = give_results
    ) -> list[SourceValue]:
        """Read the graph, and pass its results to `then`: more than once if their ranks depend on the path taken."""
        check_depth(self.depth)
        self.model.count_nodes(self.plan)
        expected = len(self.plan.inputs)
        require(len(arguments) == expected, f"its body takes {expected} inputs, but is given {len(arguments)}")
        self.items.update(zip(self.plan.inputs, arguments, strict=True))
        return self._read_from(b, 0, then)

    def _read_from(self, b: Builder, start: int, then: Continuation) -> list[SourceValue]:
        walk, caller = Walk(), b.source
        for index in range(start, len(self.plan.nodes)):
            node = self.plan.nodes[index]
            paths = None
            with walk.at(b, self.prefix + node.label, node.message.op_type, node.outputs):
                if walk.unknown and not walk.unknown.isdisjoint(node.dependencies):
                    raise RefusedNodesError(list(self._unknown_operators(node)))
                paths = self._read_unless_forked(b, node, may_fork=not walk.causes)
            if paths is not None and (results := self._read_paths_apart(b, index, paths, then)) is not None:
                return results
        walk.finish()
        b.source = caller
        return then(b, [self._look_up(name) or Absent() for name in self.plan.outputs])

    def _read_unless_forked(self, b: Builder, node: SourceNode, may_fork: bool) -> ForkError | None:
        label = b.source
        try:
            self._store(node, self._read_node(b, node))
        except ForkError as paths:
            if not may_fork:
                raise
            return paths
        except _NodeRankError as error:
            if node.subplans and node.message.op_type != "If":  # a loop's body may never run
                raise InvalidNodeError(error.reason).at(error.node) from None
            raise
        except RankError as error:
            raise _NodeRankError(error.reason_at(label)).at(label) from None
        return None

    def _read_paths_apart(
        self, b: Builder, index: int, paths: ForkError, then: Continuation
    ) -> list[SourceValue] | None:
        """For a node whose results have no one type: the final results, or None if just that node has been read."""
        node = self.plan.nodes[index]
        condition = paths.condition
        bodies = paths.bodies
        b.source = self.prefix + node.label

        def finish(b: Builder, results: list[SourceValue]) -> list[SourceValue]:
            rest = copy.copy(self)
            rest.items = dict(self.items)
            rest._store(node, results)
            return rest._read_from(b, index + 1, then)

        def side(body: Body) -> Side:
            return lambda b: body.read(b, (), finish)

        sides = side(bodies[0]), side(bodies[1])
        taken = only_side_that_runs(self.model, b, condition, sides)
        if taken is None:
            return fork(self.model, b, condition, sides)
        try:
            self._store(node, bodies[taken](b))
        except RankMismatchError:
            return sides[taken](b)
        return None

    def _read_node(self, b: Builder, node: SourceNode) -> list[SourceValue]:
        domain, op_type = domain_name(node.message.domain), node.message.op_type
        if function := self.model.function_for(node.message):
            return self._call(b, node, function)
        if domain not in self.opsets and not domain:
            raise InvalidModelError("the model names no opset for it")
        opset = self.opsets.get(domain, 1)
        operator = find_operator(domain, op_type, opset)
        if operator is None:
            raise RefusedNodesError(list(self._unknown_operators(node)))
        inputs = [self._look_up(name) if name else None for name in node.inputs]
        ctx = NodeContext(op_type, opset, node.outputs, self.plan.needed)
        return [*operator.call(b, inputs, self._attributes(node), ctx)]

    def _call(self, b: Builder, node: SourceNode, function: Message) -> list[SourceValue]:
        plan = self.model.plan_of(function)
        attributes = {item.name: self.model.attribute_value(item) for item in function.attribute_proto}
        given = self._attributes(node)
        if undeclared := sorted(given.keys() - attributes.keys() - set(function.attribute)):
            raise InvalidModelError(f"the function has no attribute {undeclared[0]}")
        inputs = [self._look_up(name) if name else None for name in node.inputs]
        prefix = f"{self.prefix}{node.message.name or node.outputs[0]}/"
        opsets = self.opsets | opsets_of(function)
        scope = Scope(self.model, plan, opsets, None, attributes | given, prefix, self.depth + 1)
        return scope.read(b, [*inputs, *[None] * (len(plan.inputs) - len(inputs))])

    def _attributes(self, node: SourceNode) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for attribute in node.message.attribute:
            name = attribute.name
            require(name not in found, f"it has two attributes named {name}")
            if attribute.ref_attr_name:
                if attribute.ref_attr_name in self.attributes:
                    found[name] = self.attributes[attribute.ref_attr_name]
            elif name in node.subplans:
                plan = node.subplans[name]
                found[name] = Body(functools.partial(self._read_subgraph, plan), len(plan.outputs), plan.vector_inputs)
            else:
                found[name] = self.model.attribute_value(attribute)
        return found

    def _read_subgraph(
        self, plan: Plan, b: Builder, arguments: Sequence[SourceValue], then: Continuation
    ) -> list[SourceValue]:
        scope = Scope(self.model, plan, self.opsets, self, self.attributes, self.prefix, self.depth + 1)
        return scope.read(b, arguments, then)

    def _look_up(self, name: str) -> SourceValue | None:
        scope = self
        while name not in scope.items:
            if name in scope.plan.initializers:
                return scope._initializer(name)
            assert scope.outer is not None, f"the plan vouched for {name}"
            scope = scope.outer
        return scope.items[name]

    def _initializer(self, name: str) -> SourceValue:
        """Read once, however often its graph is, so that every use shares one copy in the file."""
        if name not in self.plan.constants:
            tensor = self.plan.constants[name] = self.model.tensors.read(self.plan.initializers[name])
            (tensor.value if isinstance(tensor, Narrow) else tensor).name = name
        return self.plan.constants[name]

    def _store(self, node: SourceNode, results: Sequence[SourceValue]) -> None:
        for position, name in enumerate(node.outputs):
            if name in self.plan.needed and name not in self.items:
                require(position < len(results), f"it has {len(node.outputs)} outputs, but gives {len(results)}")
                item = self.items[name] = results[position]
                # What a subgraph or function gives is named by the node that it belongs to.
                if isinstance(item, Value) and item.name is None and not (self.depth and name in self.plan.outputs):
                    item.name = self.prefix + name

    def _unknown_operators(self, node: SourceNode) -> Iterator[Cause]:
        domain, op_type = domain_name(node.message.domain), node.message.op_type
        opset = self.opsets.get(domain, 1)
        if not self.model.function_for(node.message) and find_operator(domain, op_type, opset) is None:
            yield why_unsupported(domain, op_type, opset), self.prefix + node.label
        for plan in node.subplans.values():
            for inner in plan.nodes:
                yield from self._unknown_operators(inner)
