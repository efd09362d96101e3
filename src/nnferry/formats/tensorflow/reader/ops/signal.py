"""Fourier transforms."""

from __future__ import annotations

from collections.abc import Callable

from nnferry.formats.tensorflow.reader.table import reads
from nnferry.frontend.composites.complex_numbers import Complex, from_signal, to_signal
from nnferry.frontend.composites.signal import dft
from nnferry.frontend.composites.tensorflow.indexing import entries
from nnferry.ir import Builder, Value, require

_TYPES = "Tout Treal Tcomplex"


def _transform(count: int, inverse: bool, real: bool) -> Callable[..., Value | Complex]:
    def read(b: Builder, x: Value | Complex, lengths: Value | None = None) -> Value | Complex:
        signal = to_signal(b, x)
        require(signal.rank > count, f"cannot transform {count} axes of a tensor of rank {signal.rank - 1}")
        sizes = [None] * count if lengths is None else entries(b, lengths, "the lengths", count)
        # The last axis is the one-sided one, so it goes first from real numbers and last back to them.
        for index in range(count) if inverse else reversed(range(count)):
            is_onesided = real and index == count - 1
            signal = dft(b, signal, index - count - 1, length=sizes[index], inverse=inverse, onesided=is_onesided)
        return b.squeeze(signal, axes=[-1]) if real and inverse else from_signal(b, signal)

    return read


for _count, _suffix in enumerate(("", "2D", "3D"), 1):
    for _prefix in ("", "I", "R", "IR"):
        reads(f"{_prefix}FFT{_suffix}", ignores=_TYPES)(_transform(_count, "I" in _prefix, "R" in _prefix))
