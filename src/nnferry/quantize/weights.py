"""Choose how each weight is stored. The integers are worked out when first needed, and then wait in scratch files."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from nnferry.backend.quant_support import HALF, QuantSupport, Scheme, Weight, block_size
from nnferry.ir import FLOAT16, INT8, Array, Quantization, Value, Weights, constant
from nnferry.ops.quantization import dequantized, real_weights
from nnferry.options import QuantizeOptions
from nnferry.quantize.rounding import Fit, fit, half_error, rounded
from nnferry.wire.scratch import Scratch

_HALF_ERROR = 2e-3  # beyond this, the weights are too small for float16
_FEWEST_DYNAMIC_INPUTS, _SMALLEST_DYNAMIC = 16, 1024


@dataclass(frozen=True)
class Stored:
    """A compressed weight: the operand and the attribute of its `dequantize`."""

    data: Value
    params: Quantization | None
    bits: int
    error: float

    def real_weights(self) -> Weights:
        assert self.data.weights is not None
        return dequantized(self.data.weights, self.params)


def stored_bytes(shape: tuple[int, ...], scheme: Scheme, support: QuantSupport) -> float:
    """About what the weights take in the file."""
    if scheme == HALF:
        return 2 * math.prod(shape)
    channels = 1 if scheme.axis is None else shape[scheme.axis]
    scales = channels * (shape[1] // scheme.block if scheme.block else 1)
    halves = 2 if scheme.symmetric else 4
    return math.prod(shape) * scheme.bits / 8 + scales * (halves if scheme.half_scales else support.scale_bytes)


class Compressor:
    def __init__(self, weights: Sequence[Weight], support: QuantSupport, options: QuantizeOptions) -> None:
        self._weights = weights
        self._support = support
        self._options = options
        self._scratch = Scratch()
        self._layers = {weight.value: weight for weight in weights if weight.node.op == "linear"}
        self._known: dict[tuple[Value, Scheme], Stored | None] = {}
        self.unfit: list[Weight] = []  # those whose values the mode cannot hold

    def choose(self, smallest_scales: dict[Weight, Array]) -> dict[Weight, Stored]:
        """The weights that get smaller, or that an integer kernel needs with scales no finer than the given ones."""
        chosen = {}
        for weight in self._weights:
            scheme = self._scheme(weight, self._options.bits)
            if scheme is None or (scheme.bits >= weight.bits and weight not in smallest_scales):
                continue
            if (stored := self._store(weight, scheme, smallest_scales.get(weight))) is None:
                self.unfit.append(weight)
            else:
                chosen[weight] = stored
        return chosen

    def bytes_of(self, chosen: dict[Weight, Stored]) -> float:
        return sum(self._bytes(weight, stored.bits) for weight, stored in chosen.items())

    def _scheme(self, weight: Weight, bits: int) -> Scheme | None:
        """How to store a weight in this many bits, or in more if the runtime needs them. None leaves it as it is."""
        options = self._options
        if bits == 16 or weight.kind == "constant":
            return HALF if "fp16" in self._support.modes else None
        if weight.kind == "table" and (twin := self._layers.get(weight.value)):  # so that they share their integers
            return self._scheme(twin, bits)
        if options.mode == "dynamic" and weight.kind != "table":
            dynamic = self._is_dynamic(weight)
            return Scheme(self._support.dynamic_bits if dynamic else 8, weight.channel_axis, dynamic=dynamic)
        if weight.kind == "matrix":
            return Scheme(8, weight.channel_axis if self._support.scales_matrices else None)
        if weight.kind == "table":  # a lookup unpacks only its own rows, with plain arithmetic
            block = block_size(weight, bits, options) if bits < 8 or options.block_size else None
            return Scheme(bits, 0, block, options.symmetric is not False)
        return self._support.scheme_for(weight, bits, options)

    def _is_dynamic(self, weight: Weight) -> bool:
        """Rounding its input would cost a small layer more than its integer kernel gains."""
        is_large = weight.shape[1] >= _FEWEST_DYNAMIC_INPUTS and math.prod(weight.shape) >= _SMALLEST_DYNAMIC
        return is_large and weight.node.attrs.get("groups", 1) == 1 and self._support.is_quicker_dynamic(weight)

    def _bytes(self, weight: Weight, bits: int) -> float:
        scheme = self._scheme(weight, bits)
        return math.inf if scheme is None else stored_bytes(weight.shape, scheme, self._support)

    def widen_the_cheapest(self, chosen: dict[Weight, Stored], budget: float) -> float:
        """Every layer adds its own error, whatever its size, so bytes buy most in small layers that round badly.

        Gives what is left of the budget.
        """
        offers = []
        for weight, stored in chosen.items():
            wider = 8 if stored.bits < 8 and self._bytes(weight, 8) < self._bytes(weight, 16) else 16
            price = self._bytes(weight, wider) - self._bytes(weight, stored.bits)
            if wider > stored.bits and stored.error:
                offers.append((price / stored.error**2, price, weight, wider))
        for _, price, weight, bits in sorted(offers, key=lambda offer: offer[0]):
            scheme = self._scheme(weight, bits)
            if price <= budget and scheme and (widened := self._store(weight, scheme, None)):
                chosen[weight], budget = widened, budget - price
        return budget

    def _store(self, weight: Weight, scheme: Scheme, smallest_scale: Array | None) -> Stored | None:
        value = weight.value
        if scheme == HALF:
            if (value, scheme) not in self._known:
                self._known[value, scheme] = _in_half(value)
            return self._known[value, scheme]
        if smallest_scale is not None and len(value.uses) == 1:
            return self._stored(value, fit(real_weights(value).load(), scheme, smallest_scale))
        if (value, scheme) not in self._known:  # layers that share their weights share the integers
            self._known[value, scheme] = self._stored(value, fit(real_weights(value).load(), scheme))
        return self._known[value, scheme]

    def _stored(self, value: Value, fitted: Fit | None) -> Stored | None:
        if fitted is None:
            return None
        shape, load = value.type.static_shape, real_weights(value).load
        recipe = functools.cache(lambda: self._scratch.keep(rounded(load(), fitted)))
        integers = constant(Weights(shape, INT8, recipe, depth=1), name=value.name)
        return Stored(integers, fitted.params(shape), fitted.scheme.bits, fitted.error)


def _in_half(value: Value) -> Stored | None:
    real = real_weights(value)
    if not (error := half_error(real)) <= _HALF_ERROR:
        return None
    return Stored(constant(real.mapped(lambda rows, _: rows, FLOAT16), name=value.name), None, 16, error)
