"""The sweep that every local pass runs on: visit nodes in order, and replace those that a rule rewrites."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from nnferry.ir import Builder, Dim, Graph, Node, OpName, Shape, Value
from nnferry.ops import RESHAPES

# Gives values that equal the node's results, built with the builder; or None to leave the node alone.
Rule = Callable[[Builder, Node], "Value | Sequence[Value] | None"]
AnyRule = TypeVar("AnyRule", bound=Rule)

_MAX_GENERATIONS = 200


class Rules:
    """Rules by the op at which their pattern ends, after those of the included tables. The first that applies wins."""

    def __init__(self, *included: Rules) -> None:
        self._entries: dict[Rule, tuple[OpName, ...]] = {}
        self._by_op: dict[OpName, list[Rule]] = {}
        self._is_included = False
        for rules in included:
            rules._is_included = True
            for rule, ops in rules._entries.items():
                self._add(rule, ops)

    def on(self, *ops: OpName) -> Callable[[AnyRule], AnyRule]:
        """Register a rule for these ops, or for every op if none is named."""

        def register(rule: AnyRule) -> AnyRule:
            self._add(rule, ops)
            return rule

        return register

    def _add(self, rule: Rule, ops: tuple[OpName, ...]) -> None:
        if rule in self._entries:
            raise ValueError(f"{rule} is registered twice")
        if self._is_included or self._by_op:  # what applies would depend on the order of imports
            raise ValueError(f"{rule} is registered in a table that is already in use")
        self._entries[rule] = ops

    def ops(self) -> set[OpName]:
        return {name for ops in self._entries.values() for name in ops}

    def __call__(self, b: Builder, node: Node) -> Value | Sequence[Value] | None:
        if node.op not in self._by_op:
            self._by_op[node.op] = [rule for rule, ops in self._entries.items() if not ops or node.op in ops]
        for rule in self._by_op[node.op]:
            if (results := rule(b, node)) is not None:
                return results
        return None


def first_of(rules: Sequence[Rule]) -> Rule | None:
    """One rule that tries these in turn."""

    def rule(b: Builder, node: Node) -> Value | Sequence[Value] | None:
        return next((results for each in rules if (results := each(b, node)) is not None), None)

    return rule if len(rules) > 1 else next(iter(rules), None)


def rewrite(graph: Graph, rule: Rule) -> bool:
    """Sweep once, through subgraphs too, visiting the new nodes as well. Tells whether anything changed."""
    changed = False
    generations: dict[Node, int] = {}
    node = graph.sink.next
    while node is not graph.sink:
        if node.graph is None:
            node = node.next
            continue
        anchor = node.previous
        results = rule(Builder(graph, node, source=node.source), node)
        if results is None and node.previous is anchor and not node.subgraphs:  # the usual case, kept quick
            node = node.next
            continue
        created = _nodes_between(anchor, node)
        if results is not None:
            generation = generations.pop(node, 0) + 1
            assert generation < _MAX_GENERATIONS, f"the rewrites of {node} go round in a circle"
            generations.update(dict.fromkeys(created, generation))
            replace(node, results)
            changed = True
        for new in reversed(created):
            graph.remove_if_unused(new)
        if results is None:
            for subgraph in node.subgraphs:
                changed |= rewrite(subgraph, rule)
        node = created[0] if created and results is not None else node.next
        if node.graph is None:
            node = next((new for new in created if new.graph is not None), node)
    return changed


def _nodes_between(first: Node, last: Node) -> list[Node]:
    nodes = []
    while (first := first.next) is not last:
        nodes.append(first)
    return nodes


def replace(node: Node, results: Value | Sequence[Value]) -> None:
    """Give the node's users the equal values instead, and remove what is then unused."""
    for old, new in zip(node.outputs, [results] if isinstance(results, Value) else results, strict=True):
        same = old.dtype == new.dtype and old.rank == new.rank and not any(map(_differ, old.shape, new.shape))
        assert same and old is not new, f"{node} gives {old.type}, but its replacement gives {new.type}"
        if new.producer is not None:
            if new.shape != old.shape:
                _keep_sizes(new, tuple(map(_better_known, old.shape, new.shape)))
            new.name = new.name or old.name
            _name_rearranged(new)
            new.tracked = old.tracked if new.tracked is None else new.tracked
        old.replace_uses_with(new)
    assert node.graph is not None
    node.graph.remove_if_unused(node)


def _keep_sizes(value: Value, shape: Shape) -> None:
    """Give the shape to the value and to what it merely transposes, so that a size outlives a move that cancels."""
    value.type = value.type.with_shape(shape)
    if (node := value.made_by("transpose")) and (source := node.input(0)).producer and len(source.uses) == 1:
        perm = node.attrs["perm"]
        _keep_sizes(source, tuple(shape[perm.index(axis)] for axis in range(len(perm))))


def _name_rearranged(value: Value) -> None:
    """Name what the value merely rearranges too, marked with @, so that the name outlives a move that cancels."""
    name = value.name
    while name and (node := value.made_by("transpose", *RESHAPES)):
        value = node.input(0)
        if value.name or value.producer is None:
            return
        value.name = name.removesuffix("@") + "@"


def _differ(old: Dim, new: Dim) -> bool:
    return isinstance(old, int) and isinstance(new, int) and old != new


def _better_known(old: Dim, new: Dim) -> Dim:
    """Users' types speak of the old size, so it stays unless the new one is static."""
    return new if isinstance(new, int) else old


def remove_dead_nodes(graph: Graph) -> None:
    for nested in list(graph.graphs()):
        for node in reversed(nested):
            nested.remove_if_unused(node)


def reapply(b: Builder, node: Node, *operands: Value | None, **changes: object) -> list[Value]:
    """The node's op again, on these operands (by default its own) and with some attributes changed."""
    return b.apply(node.op, *(operands or node.inputs), **(node.attributes() | changes))
