"""Insert ops into a graph, inferring types and folding constants and shape arithmetic on the way.

y = b.relu(b.add(x, 1))                        # any registered op is a method
y = b.reshape(y, [x.shape[0] * x.shape[1], -1])  # sizes may be symbolic: the builder reads them at run time
values, indices = b.emit("top_k", y, 3, axis=-1)  # an op with several results
results = b.apply(node.op, y, **node.attrs)      # an op that is chosen at run time
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.ir import dims
from nnferry.ir.constants import Operand, constant
from nnferry.ir.dims import Sym
from nnferry.ir.folding import constant_from_contents, fold_constants, track_contents
from nnferry.ir.graph import Attributes, Graph, Node, Value
from nnferry.ir.op import ACTIVATION, CHANNELS_LAST, OPS, Op
from nnferry.ir.op_methods import OpMethods
from nnferry.ir.op_names import OpName
from nnferry.ir.sizes import SizeReader
from nnferry.ir.types import INT64, Array, DType, ShapeError, TensorType, normalize_axis


class Builder(OpMethods):
    def __init__(
        self,
        graph: Graph,
        before: Node | None = None,
        *,
        source: str = "",
        parent: Builder | None = None,
        eager: bool = False,
    ) -> None:
        self.graph = graph
        self.before = before or graph.sink
        self.source = source  # names the source model's node on new nodes and in errors
        self.parent = parent  # the enclosing builder, while a subgraph is being built
        self.eager = eager
        self._sizes: SizeReader | None = None

    def apply(self, name: OpName, *operands: Operand | None, **given: Any) -> list[Value]:
        """Apply an op. The results may be existing values or constants, with no new node."""
        op = OPS[name]
        values = self._operand_values(op, operands)
        try:
            attrs = _normalized_attributes(op, values, given)
            types = result_types(op, values, attrs)
            plain = CHANNELS_LAST not in attrs and ACTIVATION not in attrs
            if plain and op.changes_nothing(values, attrs, types[0]):
                return [values[0]]
            if (folded := fold_constants(op, values, attrs, types, evaluate_op, self.eager)) is not None:
                return list(folded)
            contents = track_contents(op, values, attrs, types[0]) if plain and len(types) == 1 else None
        except ShapeError as error:
            error.sizes = error.sizes or _known_sizes(op, values)
            raise error.at(self.source or name) from None
        if (known := constant_from_contents(contents, types[0])) is not None:
            return [known]
        node = Node(name, values, attrs, self.source)
        node.outputs = [Value(result) for result in types]
        node.output.tracked = contents
        self.graph.insert(node, self.before)
        return list(node.outputs)

    if not TYPE_CHECKING:  # the checker sees the methods of op_methods.pyi instead
        emit = apply

        def __getattr__(self, name):
            if name not in OPS:
                raise AttributeError(f"there is no op named {name}")
            setattr(Builder, name, lambda b, /, *operands, **attrs: b.apply(name, *operands, **attrs)[0])
            return getattr(self, name)

    def value(self, operand: Operand, dtype: DType | None = None) -> Value:
        """The operand as a value. `dtype` is for numbers, sizes and sequences; values and arrays keep their own."""
        if isinstance(operand, Value):
            return operand
        if isinstance(operand, np.ndarray):
            return constant(operand)
        if isinstance(operand, Sym):
            self._sizes = self._sizes or SizeReader(self)
            return self.cast(self._sizes.read(operand), dtype=dtype or INT64)
        if isinstance(operand, Sequence) and any(isinstance(item, Value | Sym) for item in operand):
            return self._vector(operand, dtype or INT64)
        assert not (dtype is not None and dtype.kind != "f" and isinstance(operand, float)), f"{operand} is no {dtype}"
        return constant(operand, dtype)

    def _vector(self, items: Sequence[Any], dtype: DType) -> Value:
        pieces = []
        for is_runtime, run in itertools.groupby(items, lambda item: isinstance(item, Value | Sym)):
            if is_runtime:
                pieces += [self.flatten(self.cast(self.value(item, dtype), dtype=dtype)) for item in run]
            else:
                pieces.append(constant(list(run), dtype))
        return self.concat(*pieces, axis=0)

    def _operand_values(self, op: Op, operands: Sequence[Operand | None]) -> list[Any]:
        values: list[Any] = [*operands, *[None] * (op.arity - len(operands))]
        loose = [position for position, item in enumerate(values) if item is not None and type(item) is not Value]
        if loose:
            data = (item for position, item in enumerate(values) if position not in op.index_operands)
            dtype = next((item.dtype for item in data if isinstance(item, Value | np.ndarray)), None)
            for position in loose:
                values[position] = self.value(values[position], None if position in op.index_operands else dtype)
        return values

    def at(self, node: Node) -> Builder:
        """A builder that inserts before another node, for the same source node as this one."""
        assert node.graph is not None
        return Builder(node.graph, node, source=self.source)

    def flatten(self, x: Value) -> Value:
        if x.rank == 1:
            return x
        return self.reshape(x, [x.size if isinstance(x.size, int) else -1])

    def note(self, text: str) -> None:
        """Add a line to the conversion's summary, such as an approximation that was made."""
        (self.parent or self.graph).note(text)


def evaluate_op(name: OpName, operands: Sequence[Any], attrs: Attributes) -> list[Array]:
    """The op's results in NumPy: from its reference, or else by folding its expansion."""
    attrs = dict(attrs)
    channels_last = attrs.pop(CHANNELS_LAST, False)
    activation = attrs.pop(ACTIVATION, None)
    if channels_last:
        operands = [np.moveaxis(operands[0], -1, 1), *operands[1:]]
    reference = OPS[name].evaluate
    with np.errstate(all="ignore"):
        given = reference(*operands, **attrs) if reference else _fold_expansion(OPS[name], operands, attrs)
    results = [np.asarray(result) for result in (given if isinstance(given, list | tuple) else [given])]
    if channels_last:
        results[0] = np.moveaxis(results[0], 1, -1)
    if activation:
        results[0] = np.clip(results[0], 0, 6 if activation == "relu6" else None)
    return results


def _fold_expansion(op: Op, operands: Sequence[Array | None], attrs: Attributes) -> list[Array]:
    values = [None if operand is None else constant(operand) for operand in operands]
    results = op.expand(Builder(Graph(), eager=True), *values, **attrs) if op.expand else None
    if results is None:
        raise UnsupportedError(f"the NumPy evaluator cannot compute {op.name}")
    return [value.array() for value in ([results] if isinstance(results, Value) else results)]


def _known_sizes(op: Op, operands: Sequence[Value | None]) -> list[int]:
    """The operands' static sizes, and the sizes that the op was given as operands."""
    sizes: list[object] = []
    for position, value in enumerate(operands):
        if value is not None:
            contents = value.contents() if position in op.index_operands else None
            sizes += value.shape if contents is None else contents.flat
    return [size for size in sizes if isinstance(size, int)]


def _normalized_attributes(op: Op, operands: Sequence[Any], given: dict[str, Any]) -> Attributes:
    if not given and not op.defaults:
        return {}
    attrs = op.defaults | {name: _plain(value) for name, value in given.items()}
    for name in (CHANNELS_LAST, ACTIVATION):
        if name in attrs and not attrs[name]:
            del attrs[name]
    if "axis" in attrs:
        attrs["axis"] = normalize_axis(attrs["axis"], operands[0].rank)
    if "axes" in attrs:
        rank = operands[0].rank + (len(attrs["axes"]) if op.inserts_axes else 0)
        attrs["axes"] = tuple(normalize_axis(axis, rank) for axis in attrs["axes"])
        if len(set(attrs["axes"])) < len(attrs["axes"]):
            raise ShapeError(f"axes {list(given['axes'])} repeat an axis")
    return cast("Attributes", attrs)


def _plain(value: Any) -> Any:
    """Attributes are hashable Python values."""
    if isinstance(value, (list, tuple, range)):
        return tuple([item if type(item) is int else _plain(item) for item in value])
    return _plain(value.tolist()) if isinstance(value, (np.generic, np.ndarray)) else value


def result_types(op: Op, operands: Sequence[Any], attrs: Attributes) -> list[TensorType]:
    channels_last = CHANNELS_LAST in attrs
    if channels_last or ACTIVATION in attrs:
        attrs = {name: value for name, value in attrs.items() if name not in (CHANNELS_LAST, ACTIVATION)}
    if channels_last:
        batch, *spatial, channels = operands[0].shape
        operands = [Value(operands[0].type.with_shape([batch, channels, *spatial])), *operands[1:]]
    given = op.type_rule(*operands, **attrs)
    types = [given] if isinstance(given, TensorType) else list(given)
    if channels_last:
        batch, channels, *spatial = types[0].shape
        types[0] = types[0].with_shape([batch, *spatial, channels])
    for index, result in enumerate(types):
        result.check_limits()
        if not result.is_static and any(map(dims.is_unwieldy, result.shape)):
            types[index] = result.with_shape(dims.fresh() if dims.is_unwieldy(d) else d for d in result.shape)
    return types
