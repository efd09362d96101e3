"""The user's own arrays, from a NumPy file or a mapping, matched to a model's inputs."""

from __future__ import annotations

import os
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nnferry.errors import Error
from nnferry.ir import Array, Value
from nnferry.ir.types import Tensors, format_shape


def load_arrays(path: str | os.PathLike[str], label: str) -> Tensors:
    """From an .npz or an .npy file."""
    try:
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {"arr_0": loaded}
        with loaded:
            return {name: np.asarray(loaded[name]) for name in loaded.files}
    except OSError as error:
        raise Error(f"cannot read {label}: {error.strerror or error}") from error
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        advice = "make it with numpy.savez(path, NAME=samples), or give a folder"
        raise Error(f"{label} is not a NumPy file of plain arrays; {advice}") from error


def for_inputs(arrays: Mapping[str, Any], inputs: Sequence[Value], label: str) -> list[Any]:
    """Each input's item, by its name. Arrays that were saved without names go by position."""
    names = [value.name or "" for value in inputs]
    if list(arrays) == [f"arr_{index}" for index in range(len(names))]:
        return list(arrays.values())
    if missing := [name for name in names if name not in arrays]:
        present = ", ".join(map(str, arrays)) or "nothing"
        raise Error(f"{label} has no array for input {', '.join(missing)}; it holds {present}")
    return [arrays[name] for name in names]


def fits(shape: tuple[int, ...], value: Value) -> bool:
    sizes = zip(value.shape, shape, strict=False)
    return len(shape) == value.rank and all(size == given or not isinstance(size, int) for size, given in sizes)


def fitted(array: Array, value: Value, label: str) -> Array:
    """The array in the input's element type. Floats may round, but integers must keep their values."""
    if not fits(array.shape, value):
        raise Error(f"{label}: input {value.name} is {value.type}, but its array is {format_shape(array.shape)}")
    with np.errstate(all="ignore"):
        cast = array.astype(value.dtype, copy=False) if array.dtype.kind in "fiub" else None
    if cast is None or not (value.is_float or np.array_equal(cast, array)):
        raise Error(f"{label}: input {value.name} is {value.dtype.name}, which cannot hold its {array.dtype} values")
    return cast
