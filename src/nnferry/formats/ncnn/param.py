"""The text of NAME.param.

The format declares no outputs, types or batch axes. So the layer that gives an input or an output is named for them,
as in `output0:float32[?,1000]:batch=0`. The name of a layer with compressed weights ends in the mode, as in `~w8`.
"""

from __future__ import annotations

import hashlib
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.wire.mapped import map_file

Setting: TypeAlias = "float | str | Sequence[float]"

LONGEST_TEXT = 255  # bytes, of a name or an expression
FLOAT32_TAG, FLOAT16_TAG, INT8_TAG, TABLE_TAG = 0, 0x01306B47, 0x000D4B38, 1  # these open the weights in NAME.bin
INT8_KEY = 8

_MAGIC = "7767517"
_ARRAY_KEYS = -23300  # this older form of an array is the one that every release reads
_LARGEST = 3.40282346e38  # float32's, rounded down
_MOST_DIGITS = 9  # its parser overflows beyond
_DIGEST_BYTES = 8
_END = re.compile(
    r"(input|output)([0-9]{1,9}):(bool|float32|u?int(?:8|16|32|64))\[((?:(?:[0-9]{1,12}|\?),?){0,5})\](?::batch=([0-4]))?"
    r"(?:~\w+)?"
)


class Line(NamedTuple):
    """A layer. Its bottoms are the blobs that it reads, and its tops those that it gives."""

    type: str
    name: str
    bottoms: Sequence[str]
    tops: Sequence[str]
    settings: Mapping[int, Setting]


class End(NamedTuple):
    side: str  # input or output
    position: int
    dtype: str
    shape: tuple[int | None, ...]
    batch_axis: int | None

    @property
    def layer_name(self) -> str:
        sizes = ",".join("?" if size is None else str(size) for size in self.shape)
        batch = "" if self.batch_axis is None else f":batch={self.batch_axis}"
        return f"{self.side}{self.position}:{self.dtype}[{sizes}]{batch}"


def blob_name(name: str) -> str:
    """White space is percent-encoded, and a long name ends in a digest. Any other stays as it is."""
    data = re.sub(rb"[\x00-\x20\x7f]", lambda found: b"%%%02X" % found[0][0], name.encode())
    if len(data) > LONGEST_TEXT:
        digest = hashlib.blake2b(data, digest_size=_DIGEST_BYTES).hexdigest().encode()
        data = data[: LONGEST_TEXT - len(digest)] + digest
    return data.decode(errors="ignore")


def param_text(lines: Sequence[Line]) -> str:
    rows = [_MAGIC, f"{len(lines)} {sum(len(line.tops) for line in lines)}"]
    for line in lines:
        settings = (_setting(key, item) for key, item in sorted(line.settings.items()))
        counts = str(len(line.bottoms)), str(len(line.tops))
        rows.append(" ".join([line.type, line.name, *counts, *line.bottoms, *line.tops, *settings]))
    return "\n".join(rows) + "\n"


def _setting(key: int, item: Setting) -> str:
    if isinstance(item, str):
        return f'{key}="{item}"'
    if isinstance(item, Sequence):
        return f"{_ARRAY_KEYS - key}={','.join(map(_number, [len(item), *item]))}"
    return f"{key}={_number(item)}"


def _number(number: float) -> str:
    if isinstance(number, int):
        return str(int(number))
    assert math.isfinite(number), "releases differ on infinity, so it must be in a MemoryData"
    number = min(max(number, -_LARGEST), _LARGEST)
    return str(number) if len(str(number)) <= _MOST_DIGITS else f"{number:.8e}"


def read_lines(path: Path) -> list[Line]:
    """The settings stay text."""
    rows = [row.split() for row in bytes(map_file(path)).splitlines() if row.strip()]
    try:
        magic, (count, _), *layers = [[word.decode() for word in row] for row in rows]
        if magic != [_MAGIC] or int(count) != len(layers):
            raise InvalidModelError("its header does not match its layers; it may be truncated")
        return [_line(*layer) for layer in layers]
    except (ValueError, TypeError) as error:
        raise InvalidModelError("it is not a well-formed list of ncnn layers") from error


def _line(type: str, name: str, bottoms: str, tops: str, *words: str) -> Line:
    middle, end = int(bottoms), int(bottoms) + int(tops)
    if not 0 <= middle < end <= len(words):
        raise ValueError(name)
    pairs = (word.split("=", 1) for word in words[end:])
    return Line(type, name, words[:middle], words[middle:end], {int(key): text for key, text in pairs})


def read_ends(lines: Sequence[Line], side: str) -> dict[str, End]:
    """The inputs or the outputs in order, by the names of their blobs."""
    ends = {}
    for line in lines:
        if found := _END.fullmatch(line.name):
            shape = tuple(None if size == "?" else int(size) for size in re.findall(r"[0-9]+|\?", found[4]))
            ends[line.tops[0]] = End(found[1], int(found[2]), found[3], shape, int(found[5]) if found[5] else None)
    if not ends or any(line.type == "Input" and line.tops[0] not in ends for line in lines):
        raise UnsupportedError(
            "it does not give the types and batch axes of its inputs and outputs, as the ncnn files of nnferry do"
        )
    return dict(sorted((item for item in ends.items() if item[1].side == side), key=lambda item: item[1].position))
