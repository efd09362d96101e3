"""What the user asked of a reader and of a writer."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nnferry.errors import Error, UsageError
from nnferry.ir import FLOAT32, DType, Shape, TensorType, dims
from nnferry.ir.types import format_shape


class InputSpec(NamedTuple):
    shape: Shape
    dtype: DType | None = None

    @classmethod
    def parse(cls, name: str, spec: Any) -> InputSpec:
        """From a shape, or a (shape, dtype) pair. A word is a named dynamic size; None and -1 are unnamed ones."""
        if isinstance(spec, InputSpec):
            return spec
        if not isinstance(spec, Sequence) or isinstance(spec, str):
            raise UsageError(f"input {name}: give a shape such as (1, 3, 224, 224), or (shape, dtype), not {spec!r}")
        if len(spec) == 2 and isinstance(spec[0], Sequence) and not isinstance(spec[0], str):
            return cls(tuple(_parse_size(name, size) for size in spec[0]), _parse_dtype(name, spec[1]))
        return cls(tuple(_parse_size(name, size) for size in spec))


def _parse_size(name: str, size: Any) -> dims.Dim:
    if size is None or (isinstance(size, int | np.integer) and size == -1):
        return dims.fresh()
    if isinstance(size, str) and size.isidentifier():
        return dims.symbol(size)
    if isinstance(size, int | np.integer) and not isinstance(size, bool) and size >= 0:
        return int(size)
    raise UsageError(f"input {name}: a size is a whole number or a word, not {size!r}")


def _parse_dtype(name: str, given: Any) -> DType:
    try:
        dtype = FLOAT32 if given == "float" else np.dtype(given)
    except (TypeError, ValueError):
        dtype = None
    if dtype is None or dtype.kind not in "fiub":
        raise UsageError(f"input {name}: {given!r} is not a tensor type; try float32, int32, int64, uint8 or bool")
    return dtype


@dataclass(frozen=True)
class ReadOptions:
    inputs: Mapping[str, InputSpec] = field(default_factory=dict)  # an inner tensor's name cuts the graph
    outputs: Sequence[str] = ()  # empty means the source's own
    weights: Path | None = None
    signature: str | None = None

    def input_type(self, name: str, dtype: DType | None, shape: Shape | None) -> TensorType:
        """An input's type, from what the source declares (None where it is silent) and what the user pinned.

        A pin may replace a declared size; the type rules then refuse what the model cannot take.
        """
        spec = self.inputs.get(name)
        if spec is None:
            if shape is None:
                raise Error(f"input {name} has no declared shape; give one, as in --input {name}:1x3x224x224")
            return TensorType(dtype or FLOAT32, shape)
        if shape is not None and len(shape) != len(spec.shape):
            declared, given = format_shape(shape), format_shape(spec.shape)
            raise Error(f"input {name} is declared as {declared}, so it cannot take {given}: the ranks differ")
        if dtype is not None and spec.dtype is not None and dtype != spec.dtype:
            raise Error(f"input {name} is declared as {dtype.name}, so it cannot be {spec.dtype.name}")
        return TensorType(spec.dtype or dtype or FLOAT32, spec.shape)

    def check_names(self, known: Iterable[str]) -> None:
        """Refuse an input or output that names none of the source's tensors."""
        if self.inputs or self.outputs:
            names = list(known)
            for name in (*self.inputs, *self.outputs):
                if name not in names:
                    raise unknown_name(name, names)


def unknown_name(name: str, known: Sequence[str], what: str = "tensor") -> Error:
    import difflib

    near = difflib.get_close_matches(name, known, n=5, cutoff=0.5)
    hint = f"did you mean {', '.join(near)}?" if near else f"it has {', '.join(known[:8])}{', ...' * (len(known) > 8)}"
    return Error(f"the model has no {what} named {name}; {hint}")


class WriteOptions(NamedTuple):
    approximate: bool = True  # may a faster, slightly different kernel stand in? Each use is noted in the summary
    external_weights: bool = False  # store weights outside the tables even when the model is under 2 GiB
    profile: str | None = None  # "gpu": keep to what LiteRT's GPU delegate takes
