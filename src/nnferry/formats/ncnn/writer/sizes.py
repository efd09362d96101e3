"""Dynamic sizes, which some layers work out from the shapes of their bottoms, by an expression in prefix form."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.formats.ncnn.param import LONGEST_TEXT
from nnferry.formats.ncnn.writer.net import Blob, Net, Settings, letters
from nnferry.formats.ncnn.writer.weights import tagged
from nnferry.ir import FLOAT32, Dim, Sym, dims

_MOST_BOTTOMS = 10
_PIN = "pin the shapes with --input"


class Sizes:
    def __init__(self, net: Net) -> None:
        self._net = net
        self._carriers: dict[Sym, Blob] = {}
        self.definitions: dict[Sym, Dim] = {}  # of the sizes that the IR leaves unknown
        self._ones: dict[Dim, Blob] = {}

    def can_read(self, size: Dim) -> bool:
        holders = self._net.holders
        return isinstance(size, int) or size in holders or dims.symbols_in(size) <= holders.keys()

    def expression(self, sizes: Sequence[Dim], bottoms: list[Blob]) -> str:
        """The blobs whose shapes it reads are added to `bottoms`."""
        text = ",".join(self._text(size, bottoms) for size in sizes)
        if len(text) >= LONGEST_TEXT or len(bottoms) > _MOST_BOTTOMS:
            raise UnsupportedError(f"its sizes need a longer formula than ncnn takes; {_PIN}").at(self._net.source)
        return text if "," in text else f"+({text},0)"  # or releases of 2025 read past its end

    def ones(self, size: Dim) -> Blob:
        """[1, size]. A resize is the one layer that can grow a constant."""
        if size not in self._ones:
            count = size if isinstance(size, int) else 1
            bottoms = [self._net.constant(tagged(np.ones(count, FLOAT32)), (1, count))]
            if isinstance(size, Sym):
                settings: Settings = {0: 1, 9: self.expression([size], bottoms)}
                bottoms = [self._net.add("Interp", bottoms, settings, (1, size))]
            self._ones[size] = bottoms[0]
        return self._ones[size]

    def _text(self, size: Dim, bottoms: list[Blob]) -> str:
        if isinstance(size, int):
            return str(size)
        if not any(size in blob.mat for blob in bottoms) and self._is_worth_a_carrier(size):
            bottoms.append(self._carrier(size))
        for index, blob in enumerate(bottoms):
            if size in blob.mat:
                return f"{index}{letters(len(blob.mat))[blob.mat.index(size)]}"
        if size.atom is not None:
            return self._atom(size.atom, bottoms)
        terms = []
        for monomial, factor in size.terms.items():
            factors = [self._text(dims.from_atom(atom), bottoms) for atom in monomial]
            terms.append(_joined("*", factors if factor == 1 and factors else [*factors, str(factor)]))
        return _joined("+", terms)

    def _is_worth_a_carrier(self, size: Sym) -> bool:
        """A short formula on the inputs' sizes keeps no inner blob waiting."""
        holders = self._net.holders
        if size not in holders:
            return False
        is_given = all(symbol in holders and not holders[symbol].producer.bottoms for symbol in dims.symbols_in(size))
        return not holders[size].producer.bottoms or not is_given or len(size.key) > LONGEST_TEXT // 8

    def _atom(self, atom: dims.Atom, bottoms: list[Blob]) -> str:
        if (definition := self.definitions.get(dims.from_atom(atom))) is not None:
            return self._text(definition, bottoms)
        if atom.kind == "symbol":
            raise UnsupportedError(f"no tensor has the size {atom.key} alone; {_PIN}").at(self._net.source)
        parts = [self._text(arg, bottoms) for arg in atom.args]
        if atom.kind != "floordiv":
            return _joined("min" if atom.kind == "min" else "max", parts)
        if isinstance(atom.args[1], Sym):  # it is tried once as the file loads, with every size 0
            parts[1] = f"max({parts[1]},1)"
        return _joined("//", parts) if dims.surely_le(0, atom.args[0]) else f"floor({_joined('/', parts)})"

    def _carrier(self, size: Sym) -> Blob:
        """A small blob with this size and no batch, since a layer would run once for each entry of any bottom's."""
        if size not in self._carriers:
            blob = self._net.holders[size]
            kept = blob.mat.index(size) if size in blob.mat else None
            first = len(self._net.layers)
            if axes := [axis for axis, other in enumerate(blob.mat) if axis != kept and other != 1]:
                mat = [other if axis == kept else 1 for axis, other in enumerate(blob.mat)]
                blob = self._net.add("Crop", [blob], {9: [0] * len(axes), 10: [1] * len(axes), 11: axes}, mat)
            if blob.batch != 1:
                mat = [blob.batch, dims.product(blob.mat)]
                blob = self._net.add("Reshape", [blob], {0: -1, 1: 0, 12: 0}, mat, batch=1)
            for layer in self._net.layers[first:]:
                layer.is_exact = self._net.holders[size].producer.is_exact
            self._carriers[size] = blob
        return self._carriers[size]


def _joined(operator: str, parts: Sequence[str]) -> str:
    return functools.reduce(lambda left, right: f"{operator}({left},{right})", parts)
