"""Loops and branches, with the tensor lists and variables that pass through them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TypeAlias

from nnferry.errors import UnsupportedError
from nnferry.formats.tensorflow.reader.nodes import Function, SourceNode
from nnferry.formats.tensorflow.reader.operands import truth
from nnferry.formats.tensorflow.reader.values import Poison, SourceValue, TensorList, Variable, poisons_in
from nnferry.frontend.composites.complex_numbers import Complex
from nnferry.frontend.composites.tensor_list import Rows
from nnferry.ir import BOOL, INT32, Builder, Dim, Graph, TensorType, Value, dims, require
from nnferry.ops.control import branch, loop

Data: TypeAlias = "Sequence[SourceValue | None]"
Run: TypeAlias = "Callable[[Builder, Function, Data, frozenset[int]], dict[int, SourceValue]]"


class _FailedError(Exception):
    def __init__(self, causes: tuple[Poison, ...]) -> None:
        self.poison = Poison(causes)


class _ListShapedError(Exception):
    """A list turns out to get elements, or uneven ones, after it was passed on. The construct must be built again."""


class _Crossing:
    """Flattens the data that crosses a loop's or a branch's boundary into plain values, and restores it."""

    def __init__(self, node: SourceNode, operands: Data) -> None:
        variables = (item for item in operands if isinstance(item, Variable) and item.is_state)
        self._initial = {variable: variable.value for variable in variables if node.assigns}
        self._first_inner_symbol = dims.fresh()
        self._element_types: dict[int, TensorType] = {}
        self._uneven_axes: dict[int, set[int]] = {}
        self._packed: set[int] = set()  # the lists that this build has passed on
        self._kinds: list[SourceValue] = []

    def reset_variables(self) -> None:
        for variable, value in self._initial.items():
            variable.value = value

    def pack(self, b: Builder, data: Iterable[SourceValue]) -> list[Value]:
        read = (item.value if isinstance(item, Variable) and item.is_reference else item for item in data)
        self._kinds = [*read, *(variable.value for variable in self._initial)]
        if causes := poisons_in(self._kinds):
            raise _FailedError(causes)
        values = []
        for position, item in enumerate(self._kinds):
            if isinstance(item, TensorList):
                values += self._pack_list(b, position, item)
            elif isinstance(item, Complex):
                values += item.real, item.imag
            elif isinstance(item, Value):
                values.append(item)
            else:
                raise UnsupportedError("a choice between variables that is made at run time")
        return values

    def _pack_list(self, b: Builder, position: int, item: TensorList) -> list[Value]:
        if item.rows is not None and self._learn(position, item.rows, item.is_even) and position in self._packed:
            raise _ListShapedError
        self._packed.add(position)
        if position not in self._element_types:
            return [b.cast(b.value(item.length), dtype=INT32)]
        uneven = self._uneven_axes[position]
        if item.rows is None:
            element = self._element_types[position]
            return Rows.blank(b, element.dtype, [item.length, *element.shape], uneven).values()
        return item.rows.uneven_on(b, uneven).values()

    def _learn(self, position: int, rows: Rows, is_even: bool) -> bool:
        """Note the form that the list has on this path. Is any of it new?"""
        shape, uneven = rows.padded.shape, set(rows.sizes)
        is_first = position not in self._element_types
        if is_first:
            # For a size made inside, 1 stands in until an element is stored.
            sizes = tuple(size if self._is_outer(size) else 1 for size in shape[1:])
            self._element_types[position] = TensorType(rows.padded.dtype, sizes)
            if not is_even:
                uneven |= {axis for axis in range(1, len(shape)) if not self._is_outer(shape[axis])}
        elif len(shape) != 1 + len(self._element_types[position].shape):
            raise UnsupportedError("a list whose elements differ in rank")
        known = self._uneven_axes.get(position, set())
        self._uneven_axes[position] = known | uneven
        return is_first or not uneven <= known

    def _is_outer(self, size: Dim) -> bool:
        """Unnamed symbols sort by age."""
        return all(symbol.name or symbol.key < self._first_inner_symbol.key for symbol in dims.symbols_in(size))

    def unpack(self, values: Iterable[Value]) -> list[SourceValue]:
        remaining = iter(values)
        data: list[SourceValue] = []
        for position, kind in enumerate(self._kinds):
            value = next(remaining)
            if isinstance(kind, TensorList):
                rows = Rows(value, {axis: next(remaining) for axis in sorted(self._uneven_axes.get(position, ()))})
                data.append(
                    kind.holding(rows) if position in self._element_types else kind._replace(blank_length=value)
                )
            else:
                data.append(Complex(value, next(remaining)) if isinstance(kind, Complex) else value)
        count = len(data) - len(self._initial)
        for variable, final in zip(self._initial, data[count:], strict=True):
            assert isinstance(final, Value)
            variable.value = final
        return data[:count]

    def settle(self, build: Callable[[], list[Value]]) -> list[SourceValue] | Poison:
        while True:
            self.reset_variables()
            self._packed.clear()
            try:
                return self.unpack(build())
            except _ListShapedError:
                continue
            except _FailedError as error:
                return error.poison


def _placed(data: Data, positions: Iterable[int], new: Iterable[SourceValue]) -> list[SourceValue | None]:
    changes = dict(zip(positions, new, strict=True))
    return [changes.get(position, item) for position, item in enumerate(data)]


def _tensor(item: SourceValue | None) -> Value:
    item = item.value if isinstance(item, Variable) and item.is_reference else item
    if isinstance(item, Poison):
        raise _FailedError((item,))
    require(isinstance(item, Value), "a condition must be a tensor")
    assert isinstance(item, Value)
    return item


def run_branch(run: Run, b: Builder, node: SourceNode, operands: Data, wanted: frozenset[int]) -> Data | Poison:
    chooser, *arguments = operands
    blank = [None] * len(node.functions[0].results)
    if poisons_in([chooser]):
        return Poison(poisons_in(operands))
    index = b.reshape(_tensor(chooser), [])
    if index.is_constant:
        chosen = int(index.scalar())
        results = run(b, node.functions[chosen if 0 <= chosen < len(node.functions) else -1], arguments, wanted)
        return _placed(blank, results, results.values())
    crossing = _Crossing(node, operands)

    def take(function: Function, b: Builder) -> list[Value]:
        crossing.reset_variables()
        return crossing.pack(b, run(b, function, arguments, wanted).values())

    def choose(first: int, b: Builder) -> list[Value]:
        """An index out of range takes the last function."""
        if first == len(node.functions) - 1:
            return take(node.functions[first], b)
        this, others = partial(take, node.functions[first]), partial(choose, first + 1)
        return branch(b, index, others, this) if index.dtype == BOOL else branch(b, b.equal(index, first), this, others)

    data = crossing.settle(partial(choose, 0, b))
    return data if isinstance(data, Poison) else _placed(blank, sorted(wanted), data)


def run_loop(run: Run, b: Builder, node: SourceNode, operands: Data, wanted: frozenset[int]) -> Data | Poison:
    condition, body = node.functions

    def changing(results: frozenset[int]) -> list[int]:
        """Weights go round a loop unchanged, and must stay constants."""
        return sorted(position for position in node.needed_inputs(results) if not body.passes_through(position))

    def test(b: Builder, data: Data) -> Value:
        return truth(b, _tensor(run(b, condition, data, frozenset({0}))[0]))

    def advance(b: Builder, data: Data, positions: list[int]) -> list[SourceValue]:
        return list(run(b, body, data, frozenset(positions)).values())

    def runs_once() -> bool:
        """As tf.map_fn does on a batch of one. Trying the counters alone tells."""
        scratch, counters = Builder(Graph(), source=b.source, parent=b), changing(frozenset())
        try:
            return test(scratch, _placed(operands, counters, advance(scratch, operands, counters))).scalar() is False
        finally:
            scratch.graph.discard()

    carried = changing(wanted)
    try:
        enters = test(b, operands)
        if enters.scalar() is False:
            return operands
        if enters.scalar() and not node.assigns and runs_once():
            return _placed(operands, carried, advance(b, operands, carried))
    except _FailedError as error:
        return Poison((error.poison, *poisons_in(operands)))
    crossing = _Crossing(node, operands)

    def iterate(b: Builder, values: list[Value]) -> tuple[Value, list[Value]]:
        results = advance(b, _placed(operands, carried, crossing.unpack(values)), carried)
        return test(b, _placed(operands, carried, results)), crossing.pack(b, results)

    start = [item for position in carried if (item := operands[position]) is not None]
    data = crossing.settle(lambda: loop(b, enters, crossing.pack(b, start), iterate))
    return data if isinstance(data, Poison) else _placed(operands, carried, data)
