"""A converted file's interface and weight storage, taken from its tables alone, whatever operators it uses.

A target's `info.py` has `read_info(path) -> ModelInfo`.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

_NUMPY_NAMES = {"float": "float32", "double": "float64", "half": "float16"}


@dataclass(frozen=True)
class Slot:
    dtype: str
    shape: tuple[int | None, ...] | None  # None for a dynamic size, or for an unknown rank


@dataclass(frozen=True)
class ModelInfo:
    inputs: dict[str, Slot]
    outputs: list[str]
    ops: int
    compression: str | None  # "fp16", "w8", "w4" or "int8"
    aliases: dict[str, str] = field(default_factory=dict)  # other names for its tensors, such as a signature's
    signature: str | None = None  # the one that was asked for, if the file has it and others


def slot(type_name: str, sizes: Iterable[int] | None) -> Slot:
    dtype = type_name.lower().removeprefix("dt_")
    shape = None if sizes is None else tuple(None if size < 0 else size for size in sizes)
    return Slot(_NUMPY_NAMES.get(dtype, dtype), shape)


def as_list(vector: Any) -> list[Any]:
    if vector is None:
        return []
    return vector.tolist() if hasattr(vector, "tolist") else list(vector)


def picked(items: list[Any], indices: Any) -> list[Any]:
    return [items[index] for index in as_list(indices) if 0 <= index < len(items)]


def coarsest(is_int8: bool, weight_types: Iterable[str]) -> str | None:
    kinds = set(weight_types)
    if kinds & {"INT4", "UINT4"}:
        return "w4"
    if is_int8:
        return "int8"
    if kinds & {"INT8", "UINT8"}:
        return "w8"
    return "fp16" if "FLOAT16" in kinds else None
