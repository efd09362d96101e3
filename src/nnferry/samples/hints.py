"""What an input or a dynamic size means, judged by where it flows and by its name. Every guess from a name is here."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from typing import Literal

import numpy as np

from nnferry.ir import Array, Graph, Node, Shape, Sym, Value

_SAMPLE_RATE = 16000
_DEFAULT_RANGE = (1, 8)  # small, and never a zero divisor
_PYRAMID_FACTORS = (0.7, 0.6)
_PYRAMID_DIVISORS = (20.0, 24.0)  # such as the side of the smallest object
_RATE_NAME = re.compile(r"(^|_)(sr|fs|sampl\w*_?rate)$", re.IGNORECASE)
_LENGTHS_NAME = re.compile(r"len(s|gths?)?($|[^a-z])", re.IGNORECASE)
_LENGTH_SIZE_NAME = re.compile(r"seq|len|time|frame|token|sample|^[tls]$", re.IGNORECASE)
_BATCH_SIZE_NAME = re.compile(r"batch|^[nb]$", re.IGNORECASE)
_ORDERINGS = ("less", "less_equal", "greater", "greater_equal")
_COMPARISONS = (*_ORDERINGS, "equal", "not_equal")
_LARGEST_TRIED = 1 << 16  # the number may be a count of iterations
_LENGTH_OPERAND = {"lstm": 6, "gru": 6, "rnn": 5}


def is_mask(value: Value) -> bool:
    return "mask" in (value.name or "").lower()


def size_role(size: Sym, axis: int, rank: int) -> Literal["batch", "length", "image"]:
    """What a dynamic size of an input counts."""
    name = size.name or ""
    is_length = _LENGTH_SIZE_NAME.search(name)
    if rank > 1 and (_BATCH_SIZE_NAME.search(name) or (axis == 0 and not is_length)):
        return "batch"
    return "image" if rank > 3 and not is_length else "length"


def switch_values(graph: Graph, sample: int) -> dict[str, Array]:
    """Values for the one-element inputs that choose what the model does: flags, and numbers that it tests for."""
    chosen = {}
    for value in graph.inputs:
        if value.is_float and value.size == 1 and _scales_pyramid(value):
            divides = any(node.op == "div" and position == 1 for node, position in value.uses)
            number = (_PYRAMID_DIVISORS if divides else _PYRAMID_FACTORS)[sample % 2]
            chosen[value.name or ""] = np.full(value.type.static_shape, number, value.dtype)
        if value.is_float or value.size != 1:
            continue
        options: list[int] = [1, 0] if value.dtype.kind == "b" else _tested_constants(value)
        if not any(options) and _RATE_NAME.search(value.name or ""):  # 0 is no rate
            options = [_SAMPLE_RATE]
        if options:
            chosen[value.name or ""] = np.full(value.type.static_shape, options[sample % len(options)], value.dtype)
    return chosen


def _scales_pyramid(start: Value) -> bool:
    """Does this number decide the size to which a loop resizes an image? Most values would exhaust the memory."""
    pending, seen = [start], {start}
    while pending:
        for node, position in pending.pop().uses:
            owner = node.graph.owner if node.graph else None
            is_repeated = owner is not None and owner.op == "while"
            if node.op == "resize" and position == 1 and is_repeated:
                return True
            if node.subgraphs:
                onward = [inner.inputs[position - 1] for inner in node.subgraphs if position]
            elif node.graph and node is node.graph.sink:
                onward = [node.graph.inputs[position - 1]] if is_repeated and position else []
            else:
                onward = [value for value in node.outputs if value.rank <= 1 and value.type.is_static]
            pending += [value for value in onward if value not in seen]
            seen.update(onward)
    return False


def thresholds(graph: Graph) -> Iterator[tuple[str, Array]]:
    """For each one-element integer input, the values at and around the constants that it is compared with."""
    for value in graph.inputs:
        if value.dtype.kind not in "iu" or value.size != 1:
            continue
        compared = (node.input(1 - position).scalar() for node, position in _reach(value) if node.op in _COMPARISONS)
        near = {number + step for number in compared if number is not None for step in (-1, 0, 1)}
        for number in sorted(
            number for number in near if 0 <= number <= min(np.iinfo(value.dtype).max, _LARGEST_TRIED)
        ):
            yield value.name or "", np.full(value.type.static_shape, number, value.dtype)


def integer_values(graph: Graph, value: Value, rng: np.random.Generator, *, cautious: bool) -> Array:
    """Values for an input of a graph with static input shapes. Cautious ones are the least likely to be refused."""
    shape = value.type.static_shape
    if is_mask(value) and shape:
        lengths = _lengths(shape[-1], shape[:-1], rng, full_first=math.prod(shape[:-1]) > 1 or cautious)
        return (np.arange(shape[-1]) < lengths[..., None]).astype(value.dtype)
    if value.dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if (longest := _longest_sequence(graph, value)) is not None:
        return _lengths(longest, shape, rng, full_first=True).astype(value.dtype)
    limits = np.iinfo(value.dtype)
    if (rows := min(_indexed_sizes(value), default=None)) is not None:
        low, high = 0, 0 if cautious else min(rows - 1, limits.max)
        if high >= math.prod(shape) - 1 and any(node.op.startswith("scatter") for node, _ in _reach(value)):
            # Which of two writes to one place wins is not defined.
            return rng.choice(high + 1, shape, replace=False).astype(value.dtype)
    elif value.dtype.itemsize == 1 or value.type.quant:
        low, high = limits.min, limits.max
    else:
        low, high = (1, 1) if cautious else _DEFAULT_RANGE
    return np.asarray(rng.integers(low, max(low, high), shape, endpoint=True), value.dtype)


def _lengths(longest: int, shape: tuple[int, ...], rng: np.random.Generator, *, full_first: bool) -> Array:
    """From half of `longest` up, and short of it where there is room, so that padding gets exercised."""
    shortest = (longest + 1) // 2
    lengths = np.array(rng.integers(shortest, max(shortest + 1, longest), shape))
    if full_first and lengths.size:
        lengths.flat[0] = longest
    return lengths


def _reach(start: Value) -> Iterator[tuple[Node, int]]:
    """Every (node, operand position) that the input reaches while it remains a number."""
    pending, seen = [start], {start}
    while pending:
        for node, position in list(pending.pop().uses):
            yield node, position
            if node.subgraphs:
                onward = [inner.inputs[position - 1] for inner in node.subgraphs if position]
            else:
                is_replaced = node.op == "shape" or (node.op.startswith(("gather", "reshape")) and position)
                onward = [] if is_replaced else [value for value in node.outputs if value.dtype.kind in "iu"]
            pending += [value for value in onward if value not in seen]
            seen.update(onward)


def _tested_constants(value: Value) -> list[int]:
    tested = (node.input(1 - position).scalar() for node, position in _reach(value) if node.op == "equal")
    return list(dict.fromkeys(number for number in tested if number is not None and number >= 0))


def _indexed_sizes(value: Value) -> Iterator[int]:
    for node, position in _reach(value):
        sizes: Shape = ()
        if position == 1 and node.op in ("gather", "gather_elements", "scatter_elements"):
            sizes = (node.input(0).shape[node.attrs["axis"]],)
        elif (
            position == 1
            and node.op in ("gather_nd", "scatter_nd")
            and isinstance(depth := node.input(1).shape[-1], int)
        ):
            sizes = node.input(0).shape[node.attrs.get("batch_dims", 0) :][:depth]
        elif position == 2 and node.op == "roi_align":
            sizes = node.input(0).shape[:1]
        yield from (size for size in sizes if isinstance(size, int))


def _longest_sequence(graph: Graph, value: Value) -> int | None:
    """If the input holds sequence lengths, the longest that it may hold."""
    if value.rank > 1 and value.shape[1:] != (1,):
        return None
    for node, position in _reach(value):
        if _LENGTH_OPERAND.get(node.op) == position and isinstance(length := node.input(0).shape[0], int):
            return length
        if node.op in _ORDERINGS and (other := node.input(1 - position)).is_constant and other.size != 1:
            steps = np.unique(other.array())
            if np.array_equal(steps, np.arange(len(steps))):
                return len(steps)
    if _LENGTHS_NAME.search(value.name or ""):
        return next(
            (other.type.static_shape[1] for other in graph.inputs if other.rank > 1 and other is not value), None
        )
    return None
