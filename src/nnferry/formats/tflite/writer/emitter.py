"""What a kernel writes to: a list of builtin operators over IR values, before anything is numbered.

A kernel may look through its operand's producer to fuse with it. Operators that no output needs are dropped.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from nnferry.backend.target import Target
from nnferry.ir import INT32, INT64, Builder, Dim, DType, Graph, TensorType, Value, constant


class Operator:
    __slots__ = ("code", "inputs", "is_pinned", "options", "outputs", "source")

    def __init__(
        self,
        code: str,
        inputs: Sequence[Value | None],
        outputs: Sequence[Value],
        options: dict[str, Any],
        is_pinned: bool = False,
        source: str = "",
    ) -> None:
        self.code = code
        self.inputs = inputs
        self.outputs = outputs
        self.options = options  # a Subgraph stands for its index
        self.is_pinned = is_pinned  # it stays even if nothing reads its result
        self.source = source  # the source's node, for messages

    @property
    def tensors(self) -> list[Value]:
        return [value for value in (*self.inputs, *self.outputs) if value is not None]

    @property
    def subgraphs(self) -> list[Subgraph]:
        return [option for option in self.options.values() if isinstance(option, Subgraph)]

    def input(self, position: int) -> Value:
        value = self.inputs[position]
        assert value is not None
        return value


class Subgraph:
    def __init__(self, inputs: Sequence[Value], outputs: Sequence[Value], operators: list[Operator]) -> None:
        self.inputs = inputs
        self.outputs = outputs
        self.operators = operators
        self.name: str | None = None

    def subgraphs(self) -> Iterator[Subgraph]:
        """This one, and every one nested in it."""
        yield self
        for operator in self.operators:
            for inner in operator.subgraphs:
                yield from inner.subgraphs()

    def all_operators(self) -> Iterator[Operator]:
        return (operator for subgraph in self.subgraphs() for operator in subgraph.operators)


class Emitter:
    def __init__(self, target: Target[Emitter]) -> None:
        self._target = target
        self._operators: list[Operator] = []
        self._narrowed: dict[Value, Value] = {}
        self._aliases: dict[Value | None, Value] = {}
        self._folder = Builder(Graph())
        self._source = ""

    def op(self, code: str, inputs: Sequence[Value | None], outputs: Sequence[Value], **options: Any) -> Value:
        """Append an operator and give its first result. The options are the fields of its options table."""
        operands = [self._aliases.get(x, x) for x in inputs]
        self._operators.append(Operator(code, operands, outputs, options, source=self._source))
        return outputs[0]

    def step(self, code: str, inputs: Sequence[Value | None], result: TensorType, **options: Any) -> Value:
        """Append an operator whose result is no value of the graph."""
        return self.op(code, inputs, [Value(result)], **options)

    def cast(self, value: Value, dtype: DType) -> Value:
        if value.dtype == dtype:
            return value
        if value.is_constant:
            return self._folder.cast(value, dtype=dtype)
        return self.step("CAST", [value], value.type.with_dtype(dtype))

    def int32(self, value: Value) -> Value:
        """Sizes or positions, which always fit, in the one type that every kernel takes them in."""
        if value not in self._narrowed:
            widening = value.made_by("cast") if value.dtype == INT64 else None
            is_widened = widening is not None and widening.input(0).dtype == INT32
            self._narrowed[value] = widening.input(0) if widening and is_widened else self.cast(value, INT32)
        return self._narrowed[value]

    def widen(self, narrow: Value, result: Value) -> None:
        """Give an int64 result from the int32 that a kernel makes. Users that narrow it again get the original."""
        self._narrowed[result] = narrow
        self.op("CAST", [narrow], [result])

    def narrow_twin(self, value: Value) -> Value | None:
        return self._narrowed.get(value)

    def alias(self, result: Value, existing: Value) -> None:
        """Let later operators read an existing tensor in place of this result."""
        self._aliases[result] = existing
        self.op("CAST", [existing], [result])  # kept only if the result is an output

    def transposed(self, value: Value, perm: Sequence[int]) -> Value:
        """Weights in a kernel's order. Constants are transposed while they are written."""
        if value.is_constant:
            return self._folder.transpose(value, perm=perm)
        return self.step("TRANSPOSE", [value, ints(perm)], value.type.with_shape(value.shape[axis] for axis in perm))

    def reshaped(self, value: Value, shape: Sequence[Dim]) -> Value:
        """The shape may hold one symbolic size."""
        if value.is_constant:
            return self._folder.reshape(value, list(shape))
        return self.step("RESHAPE", [value, reshape_operand(shape)], value.type.with_shape(shape))

    def subgraph(self, graph: Graph) -> Subgraph:
        inner = type(self)(self._target)
        for node in graph:
            inner._source = node.source
            self._target.emit(inner, node)
        return Subgraph(graph.inputs, graph.outputs, needed_operators(inner._operators, graph.outputs))

    def revise(self, subgraph: Subgraph, write: Callable[[Emitter, Operator], bool]) -> None:
        """Let `write` emit other operators in place of each. It tells whether it did."""
        for each in list(subgraph.subgraphs()):
            out = type(self)(self._target)
            for operator in each.operators:
                out._source = operator.source
                operator.inputs = [out._aliases.get(x, x) for x in operator.inputs]
                if not write(out, operator):
                    out._operators.append(operator)
            each.operators = needed_operators(out._operators, each.outputs)


def ints(values: int | Sequence[Any]) -> Value:
    return constant(values, INT32)


def reshape_operand(shape: Sequence[Dim]) -> Value:
    return ints([size if isinstance(size, int) else -1 for size in shape])


def needed_operators(operators: list[Operator], outputs: Sequence[Value]) -> list[Operator]:
    wanted: set[Value | None] = set(outputs)
    kept = []
    for operator in reversed(operators):
        if operator.is_pinned or not wanted.isdisjoint(operator.outputs):
            wanted.update(operator.inputs)
            kept.append(operator)
    return kept[::-1]
