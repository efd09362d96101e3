"""Lookup tables with integer keys, whose contents are fixed once the model is loaded."""

from __future__ import annotations

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.formats.tensorflow.reader.table import reads
from nnferry.formats.tensorflow.reader.values import SourceValue, Table, Variable
from nnferry.ir import INT32, INT64, Array, Builder, Value, require

_SMALL_SPAN = 1 << 12
_SPAN_PER_KEY = 4  # a table with an entry for each number in its keys' span may be this much larger


def _contents(handle: Variable) -> Table:
    require(isinstance(handle.value, Table), "it is given a variable where it needs a lookup table")
    assert isinstance(handle.value, Table)
    return handle.value


@reads("LookupTableSize", "LookupTableSizeV2")
def size(b: Builder, handle: Variable) -> Value:
    return b.value(len(_contents(handle).keys), INT64)


@reads("LookupTableFind", "LookupTableFindV2", ignores="Tin Tout")
def find(b: Builder, handle: Variable, keys: Value, default: Value) -> Value:
    table = _contents(handle)
    fits = (keys.dtype, default.dtype) == (table.keys.dtype, table.values.dtype)
    require(fits, f"the table does not take keys {keys.type} with the default {default.type}")
    element = table.values.shape[1:]
    if not len(table.keys):
        return b.broadcast_to(default, [*keys.shape, *element])
    places = _spanned_places(b, table.keys, keys) or _searched_places(b, table.keys, keys)
    if default.is_constant and default.shape == element:
        return b.gather(np.concatenate([table.values, default.array()[None]]), places, axis=0)
    found = b.gather(table.values, b.minimum(places, len(table.keys) - 1), axis=0)
    is_found = b.unsqueeze(b.less(places, len(table.keys)), axes=range(keys.rank, found.rank))
    return b.where(is_found, found, default)


def _spanned_places(b: Builder, known: Array, keys: Value) -> Value | None:
    """Where each key is among the known ones, or else their count. None unless those lie close together."""
    below, above = int(known[0]) - 1, int(known[-1]) + 1
    limits = np.iinfo(known.dtype)
    if above - below > max(_SMALL_SPAN, _SPAN_PER_KEY * len(known)) or below < limits.min or above > limits.max:
        return None
    places = np.full(above - below + 1, len(known), INT32)
    places[known - below] = np.arange(len(known))
    return b.gather(places, b.sub(b.minimum(b.maximum(keys, below), above), below), axis=0)


def _searched_places(b: Builder, known: Array, keys: Value) -> Value:
    """The same for any keys, by a binary search for the last known key that is no greater."""
    place = b.broadcast_to(b.value(0, INT32), list(keys.shape))
    ordered, remaining = b.value(known), len(known)
    while remaining > 1:
        middle = b.add(place, remaining // 2)
        place = b.where(b.greater(b.gather(ordered, middle, axis=0), keys), place, middle)
        remaining -= remaining // 2
    return b.where(b.equal(b.gather(ordered, place, axis=0), keys), place, len(known))


@reads("LookupTableImport", "LookupTableImportV2", ignores="Tin Tout")
def fill(b: Builder, handle: Variable, *contents: SourceValue) -> list[Value]:
    """On a table that cannot change, this is its initialiser, which the reader has already applied."""
    if _contents(handle).is_mutable:
        raise UnsupportedError("a lookup table that the model changes")
    return []
