"""A checkpoint's tensors, in one safetensors file or several. They stay mapped, and are widened row by row."""

from __future__ import annotations

import math
import re
from pathlib import Path

import numpy as np

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.formats.huggingface.reader.config import read_json
from nnferry.ir import FLOAT32, Array, DType, Weights
from nnferry.ir.types import format_shape
from nnferry.wire.safetensors import Entry, read_safetensors

_STORAGE: dict[str, DType] = {"BF16": np.dtype("<u2"), "F16": np.dtype("<f2"), "F32": np.dtype("<f4")}
_PREFIX = re.compile(r"^(model\.)?(language_model\.)?(model\.)?")
_NOT_THE_DECODERS = re.compile(r".*rotary_emb\.inv_freq|(vision_tower|multi_modal_projector)\..*")
_MOST_NAMED = 3


class Checkpoint:
    """Its names go without the `model.` in front."""

    def __init__(self, folder: Path) -> None:
        self._entries = {
            _PREFIX.sub("", name): entry for path in _files(folder) for name, entry in read_safetensors(path).items()
        }
        self._unread = {name for name in self._entries if not _NOT_THE_DECODERS.fullmatch(name)}

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def take(self, name: str, *shape: int, rows: slice = slice(None)) -> Weights:
        entry = self._entries.get(name)
        if entry is None:
            raise InvalidModelError(f"it lacks the tensor {name}")
        if entry.dtype not in _STORAGE:
            raise UnsupportedError(
                f"the tensor {name} is {entry.dtype:.20}; convert the original checkpoint, in BF16, F16 or F32"
            )
        if entry.shape != shape:
            found, wanted = format_shape(entry.shape[:8]), format_shape(shape)
            raise InvalidModelError(f"the tensor {name} has the shape {found}, but config.json makes it {wanted}")
        self._unread.discard(name)
        stored = _array(name, entry)[rows]
        return Weights.by_rows(stored.shape, FLOAT32, lambda index: _widened(stored[index]))

    def check_all_read(self) -> None:
        if names := sorted(self._unread):
            more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
            raise UnsupportedError(f"config.json has no place for the tensors {', '.join(names[:_MOST_NAMED])}{more}")


def _files(folder: Path) -> list[Path]:
    single, index = folder / "model.safetensors", folder / "model.safetensors.index.json"
    if single.exists() or single.is_symlink():
        return [single]
    if not index.exists():
        raise UnsupportedError(
            "its weights are pickled. Load it with transformers, and save_pretrained writes safetensors"
        )
    shards = read_json(index).get("weight_map")
    if not (isinstance(shards, dict) and all(isinstance(name, str) and _is_plain(name) for name in shards.values())):
        raise InvalidModelError(f"the weight_map of {index.name} must name files in the same folder")
    return [folder / name for name in sorted(set(shards.values()))]


def _is_plain(name: str) -> bool:
    return name.isprintable() and Path(name).name == name


def _array(name: str, entry: Entry) -> Array:
    dtype = _STORAGE[entry.dtype]
    if len(entry.data) != math.prod(entry.shape) * dtype.itemsize:
        raise InvalidModelError(f"the tensor {name} is damaged or truncated")
    return np.frombuffer(entry.data, dtype).reshape(entry.shape)


def _widened(stored: Array) -> Array:
    if stored.dtype.kind == "f":
        return np.asarray(stored, FLOAT32)
    bits = stored.astype(np.uint32)
    bits <<= 16  # bfloat16 is the upper half of a float32
    return bits.view(FLOAT32)
