"""The objects in which PyTorch's quantised layers keep their weights, from each form in which they have been saved."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.formats.torch.reader.values import Quantized, leaves, qparams
from nnferry.ir import INT8, Value
from nnferry.support.record import Record

CLASSES = ("__torch__.torch.classes.quantized.", "__torch__.torch.classes.rnn.")


class Window(Record):
    stride: list[int]
    padding: list[int]
    dilation: list[int]
    output_padding: list[int]
    groups: int
    transposed: bool


class Packed(Record, eq=False):
    """A linear layer, an embedding or, with a window, a convolution. Float weights are used at half precision."""

    weight: Quantized | Value
    bias: Value | None = None
    window: Window | None = None


class PackedCell(Record, eq=False):
    """One direction of a recurrent layer."""

    input: Packed
    hidden: Packed


def restore(class_name: str, state: Any) -> Packed | PackedCell:
    """`state` holds the tensors' contents."""
    kind = class_name.rpartition(".")[2]
    if kind not in _RESTORERS:
        raise UnsupportedError(f"objects of the class {kind} are not supported")
    restored = _RESTORERS[kind](state)
    if restored is None:
        raise InvalidModelError(f"a {kind} is malformed, or saved in an unknown form")
    return restored


def with_scale(integers: Value, scale: float, zero_point: int) -> Quantized:
    """Weights as the first dynamic layers stored them: a plain tensor, with its scale apart."""
    return Quantized(integers, qparams(scale, zero_point, INT8))


def _linear(state: Any) -> Packed | None:
    match state:
        case [Quantized() | Value() as weight, Value() | None as bias]:
            return Packed(weight, bias)
    return None


def _embedding(state: Any) -> Packed | None:
    match state:
        case [1, [Quantized() as weight], _, _]:
            return Packed(weight)
    return None


def _convolution(state: Any) -> Packed | None:
    match state:
        case [Quantized() as weight, Value() | None as bias, list(stride), list(padding), list(dilation), groups]:
            count = len(stride)
            numbers = _integers([count, stride, padding, dilation, [0] * count, groups, 0])
        case ["2", [Value() as settings, Quantized() as weight], [] | [None] | [Value()] as optional]:
            numbers, bias = _integers(settings), next(iter(optional), None)
        case [3, list(settings), [_, Quantized() as weight, Value() | None as bias]]:
            numbers = _integers(settings)
        case _:
            return None
    if not numbers or len(numbers) != 4 * numbers[0] + 3 or numbers[-1] not in (0, 1):
        return None
    count, *per_axis, groups, transposed = numbers
    stride, padding, dilation, extra = (per_axis[index * count : (index + 1) * count] for index in range(4))
    return Packed(weight, bias, Window(stride, padding, dilation, extra, groups, bool(transposed)))


def _integers(items: Any) -> list[int] | None:
    found = []
    for item in leaves(items):
        is_vector = isinstance(item, Value) and item.is_constant and item.dtype.kind == "i" and item.size in range(64)
        if not is_vector and type(item) is not int:
            return None
        found += np.ravel(item.array() if is_vector else item).tolist()
    return found


def _cell(state: Any) -> PackedCell | None:
    match state:
        case ["quantized_dynamic" | "quantized_fp16", _, _, _, [Packed() as given, Packed() as own]]:
            return PackedCell(given, own)
        case [
            "quantized",
            [Value() as w_ih, Value() as w_hh, Value() as b_ih, Value() as b_hh, _, _],
            [float(scale_ih), float(scale_hh)],
            [int(zero_ih), int(zero_hh)],
            _,
        ]:
            given = Packed(with_scale(w_ih, scale_ih, zero_ih), b_ih)
            return PackedCell(given, Packed(with_scale(w_hh, scale_hh, zero_hh), b_hh))
    return None


_RESTORERS = {
    "LinearPackedParamsBase": _linear,
    "Conv2dPackedParamsBase": _convolution,
    "Conv3dPackedParamsBase": _convolution,
    "EmbeddingPackedParamsBase": _embedding,
    "CellParamsBase": _cell,
}
