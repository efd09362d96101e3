"""Seeded inputs, in several styles."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from nnferry.errors import Error
from nnferry.ir import Array, Graph
from nnferry.ir.types import Tensors
from nnferry.samples.hints import integer_values, is_mask
from nnferry.samples.pinning import pinned, silence_noise
from nnferry.samples.sizes import Sizes, input_shapes

# Tried in this order, until the source gives outputs that are finite and not saturated.
_RANGES = {"signed": (-1, 1), "positive": (0.05, 1), "patches": (-1, 1), "faint": (-0.02, 0.02), "strong": (1, 10)}
STYLES = tuple(_RANGES)

_PATCHES_PER_SIDE = 8


def seeded_feeds(graph: Graph, sizes: Sizes, switches: Mapping[str, Array], style: str, seed: int) -> Tensors:
    shapes = input_shapes(graph, sizes)
    sized = Graph()
    for value in graph.inputs:
        sized.add_input(value.type.with_shape(shapes[value.name or ""]), value.name)
    if not all(value.is_float for value in graph.inputs):
        with suppress(Error):  # then nothing is known of how the integers are used
            sized = pinned(graph, shapes, switches)
    feeds = {}
    for position, value in enumerate(sized.inputs):
        name, rng = value.name or "", np.random.default_rng([seed, position, STYLES.index(style)])
        if name in switches:
            array = switches[name]
        elif value.is_float and not (is_mask(value) and value.rank == 2):
            array = np.asarray(rng.uniform(*_RANGES[style], value.type.static_shape), value.dtype)
            array = _patchy(array) if style == "patches" else array
        else:
            array = integer_values(sized, value, rng, cautious=style == "positive")
            array = _patchy(array) if style in STYLES[2:] and value.dtype.itemsize == 1 else array
        feeds[name] = array
    return feeds | silence_noise(graph, feeds)


def _patchy(array: Array) -> Array:
    """Flat patches, which look more like a picture than noise does."""
    for axis, size in enumerate(array.shape):
        if (side := size // _PATCHES_PER_SIDE) > 1:
            array = array.take(np.arange(size) // side * side, axis)
    return array


def nudged(feeds: Mapping[str, Array], strength: float, seed: int, quantized: set[str]) -> Tensors:
    """The inputs, moved about as far as rounding moves a model's inner values. Seeds 2k and 2k + 1 are opposite."""
    rng, sign = np.random.default_rng(seed // 2), (-1) ** seed
    moved = dict(feeds)
    for name, array in feeds.items():
        step = sign * rng.uniform(-1, 1, array.shape)
        if array.dtype.kind == "f":
            moved[name] = np.asarray(array * (1 + strength * step), array.dtype)
        elif name in quantized:
            limits = np.iinfo(array.dtype)
            moved[name] = np.asarray((array + np.round(step * 0.55)).clip(limits.min, limits.max), array.dtype)
    return moved
