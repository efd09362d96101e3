"""Seeded inputs, in several styles."""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Literal, NamedTuple

import numpy as np

from nnferry.errors import Error
from nnferry.ir import Array, Graph, Value
from nnferry.ir.types import Tensors
from nnferry.samples.hints import integer_values, is_mask
from nnferry.samples.pinning import pinned, silence_noise
from nnferry.samples.sizes import Sizes, input_shapes


class Style(NamedTuple):
    """How an input's values are drawn."""

    low: float
    high: float
    form: Literal["uniform", "patches", "bell"] = "uniform"


SIGNED = Style(-1, 1)
POSITIVE = Style(0.05, 1)  # integers too are then the least likely to be refused
PATCHES = Style(-1, 1, "patches")
FAINT = Style(-0.02, 0.02)
STRONG = Style(1, 10)
PIXELS = Style(0, 255, "patches")
SOUND = Style(-32768, 32767, "bell")
NEGATIVE = Style(-10, -1)
ZEROS = Style(0, 0)

# Tried in this order, until the source gives outputs that are finite and not saturated.
STYLES = (SIGNED, POSITIVE, PATCHES, FAINT, STRONG)

_PATCHES_PER_SIDE = 8
_LARGEST_INPUT = 1 << 28  # elements


class InputTooLargeError(Error):
    """There is no memory to make such an input up."""


def seeded_feeds(
    graph: Graph,
    sizes: Sizes,
    switches: Mapping[str, Array],
    style: Style,
    seed: int,
    own_styles: Mapping[str, Style] | None = None,
) -> Tensors:
    """`own_styles` are for the inputs that need another than `style`."""
    shapes = input_shapes(graph, sizes)
    sized = Graph()
    for value in graph.inputs:
        _check_size(sized.add_input(value.type.with_shape(shapes[value.name or ""]), value.name))
    if not all(value.is_float for value in graph.inputs):
        with suppress(Error):  # then nothing is known of how the integers are used
            sized = pinned(graph, shapes, switches)
    feeds = {}
    for position, value in enumerate(sized.inputs):
        name = value.name or ""
        rng = np.random.default_rng([seed, position, (*STYLES, style).index(style)])
        own = (own_styles or {}).get(name, style)
        if name in switches:
            array = switches[name]
        elif is_signal(value):
            array = _floats(value, own, rng)
        else:
            array = integer_values(sized, value, rng, cautious=style == POSITIVE)
            array = _patchy(array) if own not in (SIGNED, POSITIVE) and value.dtype.itemsize == 1 else array
        feeds[name] = array
    return feeds | silence_noise(graph, feeds)


def is_signal(value: Value) -> bool:
    """Whether an input takes any real numbers."""
    return value.is_float and not (is_mask(value) and value.rank == 2)


def _check_size(value: Value) -> None:
    if math.prod(value.type.static_shape) > _LARGEST_INPUT:
        limit = f"{_LARGEST_INPUT:,} elements"
        raise InputTooLargeError(f"input {value.name} is {value.type}, and too large to make up (the limit is {limit})")


def _floats(value: Value, style: Style, rng: np.random.Generator) -> Array:
    shape, (low, high, form) = value.type.static_shape, style
    if form == "bell":
        return np.asarray(np.clip(rng.normal((low + high) / 2, (high - low) / 8, shape), low, high), value.dtype)
    array = np.asarray(rng.uniform(low, high, shape), value.dtype)
    return _patchy(array) if form == "patches" else array


def _patchy(array: Array) -> Array:
    """Flat patches, which look more like a picture than noise does."""
    for axis, size in enumerate(array.shape):
        if (side := size // _PATCHES_PER_SIDE) > 1:
            array = array.take(np.arange(size) // side * side, axis)
    return array
