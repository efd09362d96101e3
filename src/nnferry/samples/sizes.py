"""Choose values for a graph's dynamic sizes that its type rules accept."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from nnferry.errors import Error
from nnferry.ir import Array, Dim, Graph, ShapeError, Sym, dims
from nnferry.samples.hints import is_mask, size_role
from nnferry.samples.pinning import pinned

Sizes: TypeAlias = "dict[Sym, int]"

_NODE_BUDGET = 150_000  # how many nodes may be applied again in one search
_WINDOWED_OPS = ("conv", "conv_transpose", "max_pool", "average_pool")


@dataclass(frozen=True)
class _Role:
    preferred: tuple[tuple[int, ...], tuple[int, ...]]  # for each sample, by the size's place among the input's own
    others: tuple[int, ...]


_BATCH = _Role(((1,), (3,)), (1, 2, 4, 8, 16, 32))
_LENGTH = _Role(
    ((16, 24), (9, 13)), (32, 17, 8, 64, 128, 256, 512, 576, 1024, 2048, 4096, 16000, 48000, 80, 4, 3, 2, 1)
)
_IMAGE = _Role(
    ((64, 96, 32), (96, 64, 48)), (128, 48, 32, 224, 256, 3, 1, 320, 299, 384, 416, 512, 640, 112, 28, 16, 8)
)
_LONG_LENGTHS = (130, 64, 48, 33)  # past the blocks, windows and small tables that a short sequence stays within
_ROLES = {"batch": _BATCH, "length": _LENGTH, "image": _IMAGE}


def input_shapes(graph: Graph, sizes: Mapping[Sym, int]) -> dict[str, tuple[Dim, ...]]:
    return {
        value.name or "": tuple(size if isinstance(size, int) else sizes.get(size, size) for size in value.shape)
        for value in graph.inputs
    }


class SizeSearch:
    """Sizes for the first sample or, given the first's, different ones for the second. The likeliest come first."""

    def __init__(self, graph: Graph, values: Mapping[str, Array], fixed: Sizes, first: Sizes | None = None) -> None:
        self._graph = graph
        self._values = values
        self._fixed = fixed
        self._first = first or {}
        self._roles: dict[Sym, _Role] = {}
        self._preferred: Sizes = {}
        for value in graph.inputs:
            dynamic = [(axis, size) for axis, size in enumerate(value.shape) if isinstance(size, Sym)]
            roles = [_ROLES[size_role(size, axis, value.rank)] for axis, size in dynamic]
            for place, ((_, size), role) in enumerate(zip(dynamic, roles, strict=True)):
                if size not in self._roles and size not in fixed:
                    options = role.preferred[0 if first is None else 1]
                    self._roles[size] = role
                    self._preferred[size] = options[roles[:place].count(role) % len(options)]
        self._tries = max(40, min(400, _NODE_BUDGET // (1 + sum(1 for _ in graph.all_nodes()))))
        self._conflicting: list[int] = []  # those of the last refusal, among which is the size that was wanted

    def __iter__(self) -> Iterator[Sizes]:
        if not self._roles:
            yield dict(self._fixed)
            return
        seen = [self._fixed | self._first]
        for sizes in self._fitting():
            if sizes not in seen:
                seen.append(sizes)
                yield sizes
        if len(seen) == 1 and not self._first:
            yield self._fixed | self._preferred  # a branch that is never taken can refuse sizes that do run

    def longer(self, sizes: Sizes) -> Iterator[Sizes]:
        """These sizes with long sequences, the longest that fit first."""
        lengths = [size for size, role in self._roles.items() if role is _LENGTH]
        for length in _LONG_LENGTHS:
            for chosen in [lengths, *([size] for size in lengths if len(lengths) > 1)]:
                grown = sizes | {size: length for size in chosen if sizes[size] < length}
                grown |= _masks_over_caches(self._graph, grown) | self._fixed
                if grown != sizes and self._fits(grown):
                    yield grown
                    break

    def _fitting(self) -> Iterator[Sizes]:
        preferred = self._fixed | self._preferred
        masks = _masks_over_caches(self._graph, preferred)
        yield from filter(self._fits, [preferred | masks | self._fixed, preferred] if masks else [preferred])
        yield from self._one_by_one(self._fixed, sorted(self._roles, key=lambda size: self._roles[size] is not _BATCH))
        # A flattened feature map takes only one area, which is usually a square.
        batches = {size: preferred[size] for size, role in self._roles.items() if role is _BATCH}
        sides = [size for size, role in self._roles.items() if role is _IMAGE]
        start = self._fixed | (self._first or preferred) | batches
        squares = (
            (start | dict.fromkeys(sides, side) for side in _IMAGE.others) if sides and not self._first else [start]
        )
        yield from filter(self._fits, squares)

    def _one_by_one(self, chosen: Sizes, remaining: list[Sym]) -> Iterator[Sizes]:
        """Pin one size at a time, leaving the later ones symbolic, and back up when none fits."""
        if not remaining:
            yield chosen
            return
        size, tried = remaining[0], set()
        role, earlier = self._roles[size], self._first.get(size)
        near = [earlier * 2, earlier // 2] if earlier and role is not _BATCH else []
        pending = [self._preferred[size], *chosen.values(), *role.others, *near]
        pending = [option for option in pending if option != earlier] + ([earlier] if earlier else [])
        while pending and self._tries > 0:
            option = pending.pop(0)
            if option in tried or option < 1:
                continue
            tried.add(option)
            self._tries -= 1
            if self._fits(chosen | {size: option}):
                yield from self._one_by_one(chosen | {size: option}, remaining[1:])
            elif len(tried) == 1:
                pending += [number for number in self._conflicting if number <= max(role.others)]

    def _fits(self, sizes: Sizes) -> bool:
        for size in self._roles.keys() & sizes.keys():
            low, high = dims.bounds(size)
            if not low <= sizes[size] <= high:  # the source declares a range, and refuses what is outside it
                self._conflicting = [int(limit) for limit in (low, high) if 0 < limit < 2**31]
                return False
        try:
            copy = pinned(self._graph, input_shapes(self._graph, sizes), self._values)
        except Error as error:
            self._conflicting = list(error.sizes) if isinstance(error, ShapeError) else []
            return False
        windowed = [node.output for node in copy if node.op in _WINDOWED_OPS]
        is_empty = any(0 in value.shape for value in [*windowed, *copy.outputs])
        copy.discard()
        return not is_empty


def _masks_over_caches(graph: Graph, sizes: Sizes) -> Sizes:
    """A decoder's mask covers the cached tokens and the new ones, which its declared size does not say."""
    declared = [size for value in graph.inputs for size in value.shape]
    ends = [value.shape[-1] for value in graph.inputs if value.rank > 1 and is_mask(value)]
    masks = {size for size in ends if isinstance(size, Sym) and declared.count(size) == ends.count(size)}
    for value in graph.inputs if masks else ():
        for node, position in value.uses:
            if node.op == "concat" and position == 0 and value.is_float:
                total = node.output.shape[node.attrs["axis"]]
                if dims.symbols_in(total) <= sizes.keys() - masks:
                    return dict.fromkeys(masks, dims.substitute(total, sizes.__getitem__))
    return {}
