"""Loops and branches, with the tensor lists and variables that pass through them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeAlias

from nnferry.errors import UnsupportedError
from nnferry.formats.tensorflow.reader.nodes import Function, SourceNode
from nnferry.formats.tensorflow.reader.operands import truth
from nnferry.formats.tensorflow.reader.values import Poison, SourceValue, TensorList, Variable, poisons_in
from nnferry.frontend.composites.complex_numbers import Complex
from nnferry.ir import BOOL, INT32, Builder, Dim, Graph, Value, dims, require
from nnferry.ops.control import branch, loop

Data: TypeAlias = "Sequence[SourceValue | None]"
Run: TypeAlias = "Callable[[Builder, Function, Data, frozenset[int]], dict[int, SourceValue]]"


class _FailedError(Exception):
    def __init__(self, causes: tuple[Poison, ...]) -> None:
        self.poison = Poison(causes)


class _ListShapedError(Exception):
    """A list that was passed on as blank turns out to get elements, so the construct must be built again."""


class _Crossing:
    """Flattens the data that crosses a loop's or a branch's boundary into plain values, and restores it."""

    def __init__(self, step: SourceNode, operands: Data) -> None:
        variables = (datum for datum in operands if isinstance(datum, Variable) and datum.is_state)
        self._initial = {variable: variable.value for variable in variables if step.assigns}
        self._first_inner_symbol = dims.fresh()
        self._element_shapes: dict[int, list[Dim]] = {}
        self._blank: set[int] = set()
        self._kinds: list[SourceValue] = []

    def reset_variables(self) -> None:
        for variable, value in self._initial.items():
            variable.value = value

    def pack(self, b: Builder, data: Iterable[SourceValue]) -> list[Value]:
        read = (datum.value if isinstance(datum, Variable) and datum.is_reference else datum for datum in data)
        self._kinds = [*read, *(variable.value for variable in self._initial)]
        if causes := poisons_in(self._kinds):
            raise _FailedError(causes)
        values = []
        for position, datum in enumerate(self._kinds):
            if isinstance(datum, TensorList):
                values.append(self._pack_list(b, position, datum))
            elif isinstance(datum, Complex):
                values += datum.real, datum.imag
            elif isinstance(datum, Value):
                values.append(datum)
            else:
                raise UnsupportedError("a choice between variables that is made at run time")
        return values

    def _pack_list(self, b: Builder, position: int, datum: TensorList) -> Value:
        if datum.items is not None:
            self._element_shapes.setdefault(position, list(map(self._outer_size, datum.items.shape[1:])))
            if position in self._blank:
                self._blank.clear()
                raise _ListShapedError
            return datum.items
        if position in self._element_shapes:
            return datum.items_for(b, self._element_shapes[position])
        self._blank.add(position)
        return b.cast(b.value(datum.length), dtype=INT32)

    def _outer_size(self, size: Dim) -> Dim:
        """Unnamed symbols sort by age. For a size made inside, 1 stands in until an element is stored."""
        is_outer = all(symbol.name or symbol.key < self._first_inner_symbol.key for symbol in dims.symbols_in(size))
        return size if is_outer else 1

    def unpack(self, values: Iterable[Value]) -> list[SourceValue]:
        remaining = iter(values)
        data: list[SourceValue] = []
        for position, kind in enumerate(self._kinds):
            value = next(remaining)
            if isinstance(kind, TensorList):
                data.append(replace(kind, blank_length=value) if position in self._blank else kind.holding(value))
            else:
                data.append(Complex(value, next(remaining)) if isinstance(kind, Complex) else value)
        count = len(data) - len(self._initial)
        for variable, held in zip(self._initial, data[count:], strict=True):
            assert isinstance(held, Value)
            variable.value = held
        return data[:count]

    def settle(self, build: Callable[[], list[Value]]) -> list[SourceValue] | Poison:
        while True:
            self.reset_variables()
            try:
                return self.unpack(build())
            except _ListShapedError:
                continue
            except _FailedError as error:
                return error.poison


def _placed(data: Data, positions: Iterable[int], new: Iterable[SourceValue]) -> list[SourceValue | None]:
    changes = dict(zip(positions, new, strict=True))
    return [changes.get(position, datum) for position, datum in enumerate(data)]


def _tensor(datum: SourceValue | None) -> Value:
    datum = datum.value if isinstance(datum, Variable) and datum.is_reference else datum
    if isinstance(datum, Poison):
        raise _FailedError((datum,))
    require(isinstance(datum, Value), "a condition must be a tensor")
    assert isinstance(datum, Value)
    return datum


def run_branch(run: Run, b: Builder, step: SourceNode, operands: Data, wanted: frozenset[int]) -> Data | Poison:
    chooser, *arguments = operands
    blank = [None] * len(step.functions[0].results)
    if poisons_in([chooser]):
        return Poison(poisons_in(operands))
    index = b.reshape(_tensor(chooser), [])
    if index.is_constant:
        chosen = int(index.scalar())
        results = run(b, step.functions[chosen if 0 <= chosen < len(step.functions) else -1], arguments, wanted)
        return _placed(blank, results, results.values())
    crossing = _Crossing(step, operands)

    def take(function: Function, b: Builder) -> list[Value]:
        crossing.reset_variables()
        return crossing.pack(b, run(b, function, arguments, wanted).values())

    def choose(first: int, b: Builder) -> list[Value]:
        """An index out of range takes the last routine."""
        if first == len(step.functions) - 1:
            return take(step.functions[first], b)
        this, others = partial(take, step.functions[first]), partial(choose, first + 1)
        return branch(b, index, others, this) if index.dtype == BOOL else branch(b, b.equal(index, first), this, others)

    data = crossing.settle(partial(choose, 0, b))
    return data if isinstance(data, Poison) else _placed(blank, sorted(wanted), data)


def run_loop(run: Run, b: Builder, step: SourceNode, operands: Data, wanted: frozenset[int]) -> Data | Poison:
    condition, body = step.functions

    def changing(results: frozenset[int]) -> list[int]:
        """Weights go round a loop unchanged, and must stay constants."""
        return sorted(position for position in step.needed_inputs(results) if not body.passes_through(position))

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
        if enters.scalar() and not step.assigns and runs_once():
            return _placed(operands, carried, advance(b, operands, carried))
    except _FailedError as error:
        return Poison((error.poison, *poisons_in(operands)))
    crossing = _Crossing(step, operands)

    def iterate(b: Builder, values: list[Value]) -> tuple[Value, list[Value]]:
        results = advance(b, _placed(operands, carried, crossing.unpack(values)), carried)
        return test(b, _placed(operands, carried, results)), crossing.pack(b, results)

    start = [datum for position in carried if (datum := operands[position]) is not None]
    data = crossing.settle(lambda: loop(b, enters, crossing.pack(b, start), iterate))
    return data if isinstance(data, Poison) else _placed(operands, carried, data)
