"""What a runtime computes correctly: its kernels, and the rules that fit other nodes to them.

Each module of a writer fills tables of its own, and touches no other's:

    KERNELS: Kernels[Emitter] = Kernels()
    RULES = Rules()

    @KERNELS.emits("softmax", types=[FLOAT32], when=lambda node: node.input(0).rank <= 4)
    def softmax(out: Emitter, node: Node) -> None: ...

    @RULES.on("less")  # its LESS is wrong on floats
    def swap_less(b: Builder, node: Node) -> Value | None: ...

The writer's `target.py` lists them in the order in which they are tried, so the order of imports never matters:

    TARGET = Target("MNN", Rules(EMPTY_TENSORS, arithmetic.RULES), Kernels(activations.KERNELS, arithmetic.KERNELS))
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from types import MappingProxyType
from typing import Generic, TypeVar

from nnferry.ir import OPS, DType, Node, OpName
from nnferry.passes.rewrite import Rules

Out = TypeVar("Out")
Emit = Callable[[Out, Node], None]
Predicate = Callable[[Node], object]


def data_type(node: Node) -> DType:
    """The type that the node computes on, as opposed to that of its indices or its condition."""
    indices = OPS[node.op].index_operands
    for position, value in enumerate(node.inputs):
        if value is not None and position not in indices:
            return value.dtype
    return node.output.dtype


class Kernels(Generic[Out]):
    """The functions that write each op, after those of the included tables. The first that takes a node wins."""

    def __init__(self, *included: Kernels[Out]) -> None:
        self._by_op: dict[OpName, list[tuple[frozenset[DType] | None, Predicate | None, Emit[Out]]]] = {}
        self._is_included = False
        for kernels in included:
            kernels._is_included = True
            for name, entries in kernels._by_op.items():
                for types, when, emit in entries:
                    self._add(name, types, when, emit)

    def emits(
        self, *ops: OpName, types: Collection[DType] | None = None, when: Predicate | None = None
    ) -> Callable[[Emit[Out]], Emit[Out]]:
        """Register the function that writes these ops, for the data types and nodes that the runtime gets right."""

        def register(emit: Emit[Out]) -> Emit[Out]:
            for name in ops:
                self._add(name, None if types is None else frozenset(types), when, emit)
            return emit

        return register

    def _add(self, name: OpName, types: frozenset[DType] | None, when: Predicate | None, emit: Emit[Out]) -> None:
        if self._is_included:  # what applies would depend on the order of imports
            raise ValueError(f"{emit} is registered in a table that is already in use")
        entries = self._by_op.setdefault(name, [])
        for earlier_types, earlier_when, earlier in entries:
            covers_types = earlier_types is None or (types is not None and types <= earlier_types)
            if covers_types and earlier_when is None:
                raise ValueError(f"{name} is registered twice: {earlier} takes every node that {emit} does")
        entries.append((types, when, emit))

    def __contains__(self, name: OpName) -> bool:
        return name in self._by_op

    def find(self, node: Node) -> Emit[Out] | None:
        for types, when, emit in self._by_op.get(node.op, ()):
            if (types is None or data_type(node) in types) and (when is None or when(node)):
                return emit
        return None

    def types_of(self, name: OpName) -> set[DType]:
        """The data types that the op's kernels name."""
        return {dtype for types, _, _ in self._by_op.get(name, ()) for dtype in types or ()}


class Target(Generic[Out]):
    def __init__(
        self, name: str, rules: Rules, kernels: Kernels[Out], lacks: Mapping[OpName, str] = MappingProxyType({})
    ) -> None:
        """`lacks` has the ops that are refused whole, not expanded, each with the words for it."""
        self.name = name
        self.lacks = lacks
        self.rules = rules
        self.kernels = kernels

    def has_kernel(self, node: Node) -> bool:
        return self.kernels.find(node) is not None

    def emit(self, out: Out, node: Node) -> None:
        kernel = self.kernels.find(node)
        assert kernel is not None, f"{node} was not legalised for {self.name}"
        kernel(out, node)
