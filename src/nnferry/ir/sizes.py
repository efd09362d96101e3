"""Turn a symbolic size into a run-time value, by reading and combining the shapes of tensors in scope."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Protocol

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.ir import dims
from nnferry.ir.constants import Operand
from nnferry.ir.dims import Atom, Dim, Sym
from nnferry.ir.graph import Graph, Node, Value
from nnferry.ir.op_methods import OpMethods
from nnferry.ir.types import INT64, DType

if TYPE_CHECKING:

    class _Builder(OpMethods, Protocol):
        """What is needed here of the builder, which imports this module."""

        graph: Graph
        before: Node
        source: str

        @property
        def parent(self) -> _Builder | None: ...

        def at(self, node: Node) -> _Builder: ...

        def value(self, operand: Operand, dtype: DType | None = None) -> Value: ...


_NEARBY_VALUES = 48


class SizeReader:
    def __init__(self, builder: _Builder) -> None:
        self._b = builder
        self._known: dict[Sym, Value] = {}
        self._solving: set[Atom] = set()

    def read(self, size: Dim) -> Value:
        """An int64 scalar that holds the size."""
        if isinstance(size, int):
            return self._b.value(size, INT64)
        known = self._known.get(size)
        if known is None or (known.producer is not None and known.producer.graph is None):
            known = self._find(size, self._candidates(size))
            if known is None:
                known = self._read_atom(size.atom) if size.atom else self._add_terms(size)
                if known.tracked is None and known.producer is not None:
                    known.tracked = np.array(size, object)
            self._known[size] = known
        return known

    def _follows_from_inputs(self, size: Sym) -> bool:
        """Arithmetic on the inputs' shapes can run before the model, and stands in the way of no fusion."""
        given = {dim for value in self._b.graph.inputs for dim in value.shape}
        return dims.is_short(size) and dims.symbols_in(size) <= given

    def _candidates(self, size: Sym) -> Iterator[Value]:
        nearby = 0 if self._follows_from_inputs(size) else _NEARBY_VALUES
        return itertools.islice(self._in_scope(), len(self._b.graph.inputs) + nearby)

    def _in_scope(self) -> Iterator[Value]:
        yield from self._b.graph.inputs
        if self._b.before is not self._b.graph.sink:
            yield from self._b.before.operands
        for node in self._b.graph.before(self._b.before):
            yield from node.outputs
            yield from node.operands

    def _find(self, size: Sym, values: Iterable[Value]) -> Value | None:
        for value in values:
            if size in value.shape:
                return self._b.gather(self._b.shape(value), value.shape.index(size), axis=0)
        return None

    def _add_terms(self, size: Sym) -> Value:
        terms = []
        for monomial, coefficient in size.terms.items():
            factors = [self.read(dims.from_atom(atom)) for atom in monomial]
            if coefficient != 1 or not factors:
                factors.append(self.read(coefficient))
            terms.append(functools.reduce(self._b.mul, factors))
        return functools.reduce(self._b.add, terms)

    def _read_atom(self, atom: Atom) -> Value:
        b = self._b
        size = dims.from_atom(atom)
        if not self._follows_from_inputs(size) and (found := self._find(size, self._in_scope())) is not None:
            return found
        if atom.kind == "symbol":
            return self._read_outside(size) or self._solve(atom)
        combine = {
            "floordiv": b.floor_div,
            "min": b.minimum,
            "max": b.maximum,
            "broadcast": lambda one, other: b.where(b.equal(one, 1), other, one),
        }[atom.kind]
        try:
            return functools.reduce(combine, [self.read(arg) for arg in atom.args])
        except UnsupportedError:
            return self._solve(atom)

    def _read_outside(self, size: Sym) -> Value | None:
        b = self._b
        owner = self._b.graph.owner
        if b.parent is not None:
            return b.parent.value(size)
        if owner is None or owner.graph is None:
            return None
        outer = b.at(owner).value(size)
        owner.append_input(outer)
        for subgraph in owner.subgraphs:
            subgraph.add_input(outer.type).tracked = outer.tracked
        return b.graph.inputs[-1]

    def _solve(self, atom: Atom) -> Value:
        """Recover an atom from a size of the form atom * slope + rest, when no tensor has it alone."""
        if atom not in self._solving:
            self._solving.add(atom)
            try:
                for size in (d for value in self._in_scope() for d in value.shape if isinstance(d, Sym)):
                    rest = dims.from_terms({m: factor for m, factor in size.terms.items() if atom not in m})
                    slope = dims.exact_quotient(size - rest, dims.from_atom(atom))
                    if slope is not None and slope != 0 and (whole := self._find(size, self._in_scope())) is not None:
                        return self._b.floor_div(self._b.sub(whole, self.read(rest)), self.read(slope))
            finally:
                self._solving.remove(atom)
        reason = f"the size {atom.key} cannot be read at run time; pin it with --input"
        raise UnsupportedError(reason).at(self._b.source)
