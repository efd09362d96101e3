"""What a target tells the quantiser: the encodings and integer kernels that its runtime runs correctly."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Literal

from nnferry.ir import Node, OpName, Quantization, Value
from nnferry.options import QuantizeOptions
from nnferry.support.record import Record

Kind = Literal["dense", "depthwise", "transposed", "table", "matrix", "constant"]


class Weight(Record):
    node: Node
    position: int
    value: Value
    kind: Kind
    channel_axis: int = 0

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value.type.static_shape

    @property
    def integer_params(self) -> Quantization | None:
        """Its scales, if the source has already made it integers."""
        stored = self.value.made_by("dequantize")
        params: Quantization | None = stored.attrs["params"] if stored else None
        return params

    @property
    def bits(self) -> int:
        stored = self.value.made_by("dequantize")
        params = self.integer_params
        if params is not None and params.bits:
            return params.bits
        data = stored.input(0) if stored else self.value
        return 8 * int(data.dtype.itemsize)


class Scheme(Record):
    bits: int  # 16 is half precision, which has no scales
    axis: int | None = 0  # None: one scale for the whole tensor
    block: int | None = None  # along axis 1, with `axis` 0
    symmetric: bool = True
    half_scales: bool = False  # the scales must be exact in float16
    has_offsets: bool = False  # a zero point need not be whole
    dynamic: bool = False

    @property
    def limits(self) -> tuple[int, int]:
        """Integer kernels take symmetric 8-bit weights only without -128."""
        high = 2 ** (self.bits - 1) - 1
        low = -high if self.symmetric and self.bits == 8 else -high - 1
        return low, high


HALF = Scheme(16)

BLOCK = 32  # the usual size, and LiteRT takes only its multiples
SMALLEST_SCALE = 1e-12
_WIDE_BLOCK = 128  # at 8 bits, smaller blocks cost more than they gain


class QuantSupport(Record):
    modes: Sequence[str] = ()
    integer_ops: Sequence[OpName] = ()  # those with an int8 kernel that takes any scales
    has_integer_kernel: Callable[[Weight], bool] = lambda weight: True  # for this layer, of one of those ops
    scale_bytes: int = 4  # for each channel or block, with its zero point
    # How to store a layer's weights in this many bits, or in more if the runtime needs them.
    scheme_for: Callable[[Weight, int, QuantizeOptions], Scheme] = lambda weight, bits, options: Scheme(
        bits, weight.channel_axis
    )
    smallest_scale: Callable[[Weight], float] = lambda weight: SMALLEST_SCALE  # that an int8 kernel takes
    objection: Callable[[QuantizeOptions], str | None] = lambda options: None  # to follow the runtime's name
    is_quicker_dynamic: Callable[[Weight], bool] = lambda weight: weight.kind == "dense"
    dynamic_bits: int = 8  # that those layers' weights may use
    reads_tables: bool = False  # it looks rows up in a table that is stored as a layer's weights are
    scales_matrices: bool = True  # False: the weights of recurrent layers and plain products have a single scale
    rounds_inputs_only: bool = False  # each integer layer rounds its own input, with no zero point, and gives floats


def is_matrix_product(weight: Weight) -> bool:
    node = weight.node
    is_pointwise = node.op == "conv" and set(weight.shape[2:]) == set(node.attrs["strides"]) == {1}
    return node.op in ("linear", "gather") or (is_pointwise and node.attrs["groups"] == 1)


def block_size(weight: Weight, bits: int, options: QuantizeOptions) -> int | None:
    """The smallest block, from the wanted size up, that divides the input channels. MNN runs no other."""
    inputs = weight.shape[1]
    taps = math.prod(weight.shape[2:])
    wanted = options.block_size
    if wanted is None:
        channels = (_WIDE_BLOCK if bits > 6 else BLOCK) // taps
        wanted = max(BLOCK, channels - channels % BLOCK)
    sizes = range(wanted, inputs + 1, min(wanted, BLOCK)) if wanted else ()
    return next((size for size in sizes if inputs % size == 0), None)
