"""Symbolic sizes: integer polynomials over symbols, floor divisions, minima and maxima.

A `Dim` is a plain int whenever its value is known. `==` means "provably equal", so `!=` does not mean
"different": ask `surely_different`. Every symbol is at least 0, since empty tensors are real (a first KV cache).
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable
from typing import TypeAlias, overload

from nnferry.support.record import Record

Dim: TypeAlias = "int | Sym"
Bounds = tuple[float, float]

_serial = itertools.count()


class Atom(Record):
    """An indivisible factor. `key` orders it, and identifies it within one model."""

    key: str
    kind: str  # symbol, floordiv, min, max or broadcast
    args: tuple[Dim, ...]
    bounds: Bounds
    # The ranges declared for the symbols in it. Cached results must not pass to another model's symbol of that name.
    declared: frozenset[tuple[str, Bounds]] = frozenset()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and self.key == other.key and self.declared == other.declared

    def __hash__(self) -> int:
        return hash(self.key)

    def __lt__(self, other: Atom) -> bool:
        return (self.key, self.declared) < (other.key, other.declared)


Monomial = tuple[Atom, ...]


class Sym:
    """A size that is known only at run time."""

    __slots__ = ("key", "terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = dict(sorted(terms.items(), reverse=True))
        self.key = "+".join(_term_text(*term) for term in self.terms.items()).replace("+-", "-")

    @property
    def atom(self) -> Atom | None:
        """The atom that this size is, if it is nothing more."""
        (monomial, factor), *others = self.terms.items()
        return monomial[0] if not others and factor == 1 and len(monomial) == 1 else None

    @property
    def name(self) -> str | None:
        """The name that the source or the user gave this size."""
        atom = self.atom
        return atom.key if atom and atom.kind == "symbol" and not atom.key.startswith("?") else None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sym) and self.key == other.key and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return self.key

    def __bool__(self) -> bool:
        raise TypeError(f"the truth of the symbolic size {self} is not known")

    def __add__(self, other: Dim) -> Dim:
        if not isinstance(other, Sym) and other == 0:
            return self
        terms = dict(self.terms)
        for monomial, factor in terms_of(other).items():
            terms[monomial] = terms.get(monomial, 0) + factor
        return from_terms(terms)

    def __mul__(self, other: Dim) -> Dim:
        if not isinstance(other, Sym) and other == 1:
            return self
        terms: dict[Monomial, int] = {}
        for (left, a), (right, b) in itertools.product(self.terms.items(), terms_of(other).items()):
            monomial = tuple(sorted(left + right))
            terms[monomial] = terms.get(monomial, 0) + a * b
        return from_terms(terms)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return 0 if self == other else self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _floor_divide(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - (self // other) * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - (other // self) * self


def _term_text(monomial: Monomial, factor: int) -> str:
    keys = [atom.key for atom in monomial]
    return "*".join(keys if factor == 1 and keys else [str(factor), *keys])


def terms_of(dim: Dim) -> dict[Monomial, int]:
    return dim.terms if isinstance(dim, Sym) else {(): int(dim)}


def from_terms(terms: dict[Monomial, int]) -> Dim:
    terms = {monomial: factor for monomial, factor in terms.items() if factor}
    return Sym(terms) if any(terms) else terms.get((), 0)


def from_atom(atom: Atom) -> Sym:
    return Sym({(atom,): 1})


def symbol(name: str, limits: Bounds = (0, math.inf)) -> Sym:
    """The size of this name; equal names are equal sizes."""
    return from_atom(Atom(name, "symbol", (), limits, frozenset([(name, limits)] if limits != (0, math.inf) else [])))


def fresh() -> Sym:
    """A size that equals no other."""
    return symbol(f"?{next(_serial):07}")  # padded, so that symbols sort by age


def _compound(kind: str, args: tuple[Dim, ...], limits: Bounds) -> Dim:
    if limits[0] == limits[1]:
        return int(limits[0])
    declared = frozenset(each for arg in args for term in terms_of(arg) for atom in term for each in atom.declared)
    return from_atom(Atom(f"{kind}({','.join(map(str, args))})", kind, args, limits, declared))


def bounds(dim: Dim) -> Bounds:
    """The least and the greatest value that the size can have; either may be infinite."""
    low: float = 0
    high: float = 0
    for monomial, factor in terms_of(dim).items():
        term: Bounds = (factor, factor)
        for atom in monomial:
            corners = [a * b if a and b else 0 for a in term for b in atom.bounds]
            term = (min(corners), max(corners))
        low = low + term[0]
        high = high + term[1]
    return low, high


def surely_le(a: Dim, b: Dim) -> bool:
    return _provably_le(a, b) if isinstance(a, Sym) or isinstance(b, Sym) else a <= b


@functools.lru_cache(maxsize=4096)
def _provably_le(a: Dim, b: Dim) -> bool:
    if bounds(b - a)[0] >= 0:
        return True
    left, right = (d.atom if isinstance(d, Sym) else None for d in (a, b))
    if left and left.kind == "min" and any(surely_le(arg, b) for arg in left.args):
        return True
    if right and right.kind == "max" and any(surely_le(a, arg) for arg in right.args):
        return True
    return _least_without_extremes(b - a) >= 0 or _least_without_floors(b - a) >= 0


def _least_without_extremes(dim: Dim) -> float:
    """A lower bound from replacing one subtracted minimum, or added maximum, with an argument: n - min(1, n) >= 0."""
    relaxed = [
        dim + factor * (arg - from_atom(atom))
        for (atom, *others), factor in (term for term in terms_of(dim).items() if term[0])
        if not others and atom.kind == ("max" if factor > 0 else "min")
        for arg in atom.args
    ]
    return max((bounds(size)[0] for size in relaxed), default=-math.inf)


def _least_without_floors(dim: Dim) -> float:
    """A lower bound from the remainder of one division, which is less than its divisor: n - 8 * (n // 8) >= 0."""
    least = -math.inf
    for (atom, *others), factor in (term for term in terms_of(dim).items() if term[0]):
        dividend, divisor = atom.args if atom.kind == "floordiv" and not others else (0, 0)
        if isinstance(divisor, int) and divisor and factor % divisor == 0:
            multiple = dividend - (divisor - 1 if factor > 0 else 0)
            least = max(least, bounds(dim - factor * from_atom(atom) + factor // divisor * multiple)[0])
    return least


def surely_different(a: Dim, b: Dim) -> bool:
    low, high = bounds(a - b)
    return low > 0 or high < 0


def exact_quotient(dividend: Dim, divisor: Dim) -> Dim | None:
    """dividend / divisor, if the polynomials divide with no remainder."""
    if divisor == 0:
        return None
    divisor_terms = terms_of(divisor)
    lead = max(divisor_terms, key=lambda monomial: (len(monomial), monomial))
    quotient: Dim = 0
    while dividend != 0:
        terms = terms_of(dividend)
        top = max(terms, key=lambda monomial: (len(monomial), monomial))
        rest = list(top)
        for atom in lead:
            if atom not in rest:
                return None
            rest.remove(atom)
        if terms[top] % divisor_terms[lead]:
            return None
        step = from_terms({tuple(rest): terms[top] // divisor_terms[lead]})
        quotient = quotient + step
        dividend = dividend - step * divisor
    return quotient


@functools.lru_cache(maxsize=4096)
def _floor_divide(dividend: Dim, divisor: Dim) -> Dim:
    if (exact := exact_quotient(dividend, divisor)) is not None:
        return exact
    if isinstance(divisor, Sym):
        low = 0 if bounds(dividend)[0] >= 0 and bounds(divisor)[0] >= 0 else -math.inf
        return _compound("floordiv", (dividend, divisor), (low, math.inf))
    divisor = int(divisor)
    if divisor < 0:
        return -dividend // -divisor
    whole = from_terms({m: factor // divisor for m, factor in terms_of(dividend).items()})
    rest = dividend - whole * divisor
    if isinstance(rest, int):
        return whole
    common = math.gcd(divisor, *(factor for monomial, factor in rest.terms.items() if monomial))
    rest = from_terms({m: factor // common for m, factor in rest.terms.items()})
    divisor //= common
    offset = terms_of(rest).get((), 0)
    inner = shifted.atom if isinstance(shifted := rest - offset, Sym) else None
    if inner and inner.kind == "floordiv" and isinstance(inner.args[1], int):
        return whole + (inner.args[0] + offset * inner.args[1]) // (inner.args[1] * divisor)
    low, high = (limit if math.isinf(limit) else limit // divisor for limit in bounds(rest))
    return whole + _compound("floordiv", (rest, divisor), (low, high))


@overload
def ceil_div(dividend: int, divisor: int) -> int: ...
@overload
def ceil_div(dividend: Dim, divisor: Dim) -> Dim: ...
def ceil_div(dividend: Dim, divisor: Dim) -> Dim:
    """For a positive divisor."""
    return (dividend + divisor - 1) // divisor


def minimum(a: Dim, b: Dim) -> Dim:
    if surely_le(a, b):
        return a
    if surely_le(b, a):
        return b
    low, high = map(min, bounds(a), bounds(b))
    return _compound("min", tuple(sorted((a, b), key=str)), (low, high))


def maximum(a: Dim, b: Dim) -> Dim:
    if surely_le(a, b):
        return b
    if surely_le(b, a):
        return a
    low, high = map(max, bounds(a), bounds(b))
    return _compound("max", tuple(sorted((a, b), key=str)), (low, high))


def broadcast(a: Dim, b: Dim) -> Dim | None:
    """The size that two broadcast sizes give, or None if they cannot go together."""
    if a == b or b == 1:
        return a
    if a == 1:
        return b
    if isinstance(a, int):
        return None if isinstance(b, int) else a
    if isinstance(b, int):
        return b
    parts = {part for size in (a, b) for part in _args_of(size, "broadcast") or (size,)}
    # min(n, limit) can only broadcast with n to give n.
    kept = sorted((part for part in parts if not parts & set(_args_of(part, "min"))), key=str)
    return kept[0] if len(kept) == 1 else _compound("broadcast", tuple(kept), (0, math.inf))


def _args_of(dim: Dim, kind: str) -> tuple[Dim, ...]:
    atom = dim.atom if isinstance(dim, Sym) else None
    return atom.args if atom and atom.kind == kind else ()


def product(dims: Iterable[Dim]) -> Dim:
    total: Dim = 1
    for dim in dims:
        total = total * dim
    return total


def symbols_in(dim: Dim) -> set[Sym]:
    found: set[Sym] = set()
    for atom in itertools.chain.from_iterable(terms_of(dim)):
        found |= {from_atom(atom)} if atom.kind == "symbol" else set().union(*map(symbols_in, atom.args))
    return found


def substitute(dim: Dim, value_of: Callable[[Sym], int]) -> int:
    """The size once every symbol has a value."""

    def evaluate(atom: Atom) -> int:
        if atom.kind == "symbol":
            return value_of(from_atom(atom))
        return functools.reduce(_ON_NUMBERS[atom.kind], [substitute(arg, value_of) for arg in atom.args])

    return sum(factor * math.prod(map(evaluate, monomial)) for monomial, factor in terms_of(dim).items())


_ON_NUMBERS: dict[str, Callable[[int, int], int]] = {
    "floordiv": lambda a, b: a // b if b else 0,
    "min": min,
    "max": max,
    "broadcast": lambda a, b: b if a == 1 else a,
}


def is_short(dim: Dim) -> bool:
    """Is it cheaper to compute than to wait for a tensor that has it?"""
    return len(str(dim)) <= 80


def is_unwieldy(dim: object) -> bool:
    """Expressions can double with each layer; past this length, an unknown serves better."""
    return isinstance(dim, Sym) and len(dim.key) > 400
