"""The encodings and integer kernels that each runtime runs correctly."""

from __future__ import annotations

import math
from dataclasses import dataclass

from nnferry.errors import UnsupportedError
from nnferry.quantize.layers import Weight
from nnferry.quantize.rounding import HALF, Scheme
from nnferry.quantize.settings import MODES, Settings

_LAYERS = ("conv", "conv_transpose", "linear")
_ARITHMETIC = ("add", "sub", "mul")
_FUNCTIONS = ("reduce_mean", "hard_swish", "leaky_relu", "sigmoid", "tanh")


@dataclass(frozen=True)
class QuantSupport:
    title: str
    modes: tuple[str, ...]
    integer_ops: tuple[str, ...]  # those with an int8 kernel that takes any scales
    scale_bytes: int  # for each channel or block, with its zero point


TARGETS = {
    "mnn": QuantSupport("MNN", MODES, ("conv", "linear", *_ARITHMETIC), 8),
    "tflite": QuantSupport("LiteRT", ("fp16", "w8", "w4", "int8"), (*_LAYERS, *_ARITHMETIC, *_FUNCTIONS), 12),
    "onnx": QuantSupport("ONNX Runtime", ("fp16", "w8", "w4", "int8"), ("conv", "linear", "add", "mul"), 5),
    "circle": QuantSupport("onert", ("w8",), (), 4),
}

_BLOCK = 32  # LiteRT takes only its multiples
_WIDE_BLOCK = 128  # at 8 bits, smaller blocks cost more than they gain


def check_target(format: str, settings: Settings) -> None:
    target = TARGETS[format]
    if settings.mode not in target.modes:
        others = [f".{name}" for name, other in TARGETS.items() if settings.mode in other.modes]
        own = f"use {', '.join(target.modes)}, or "
        raise UnsupportedError(f"{target.title} cannot run {settings.mode} models; {own}write {' or '.join(others)}")
    if format in ("tflite", "circle"):
        if settings.symmetric is False:
            raise UnsupportedError(f"{target.title} runs only symmetric weights")
        if settings.block_size and (settings.bits != 4 or settings.block_size % _BLOCK):
            raise UnsupportedError(f"{target.title} runs blocks only with w4, in multiples of {_BLOCK}")


def scheme_for(weight: Weight, bits: int, format: str, settings: Settings) -> Scheme | None:
    """How to store a weight in this many bits, or in more if the runtime needs them. None leaves it as it is."""
    if bits == 16 or weight.kind == "constant":
        return HALF if "fp16" in TARGETS[format].modes else None
    if weight.kind == "matrix":
        return Scheme(8, weight.channel_axis)
    if weight.kind == "table":  # a lookup unpacks only its own rows, with plain arithmetic
        block = _block(weight, bits, settings) if bits < 8 or settings.block_size else None
        return Scheme(bits, 0, block, settings.symmetric is not False)
    if settings.mode == "int8":
        return Scheme(8, 0 if format == "mnn" else weight.channel_axis)
    symmetric = bool(settings.symmetric)
    if format == "mnn":
        return Scheme(bits, 0, _block(weight, bits, settings) if weight.kind == "dense" else None, symmetric)
    block = _block(weight, bits, settings) if _is_matrix_product(weight) else None
    if format == "onnx":
        return Scheme(bits, weight.channel_axis, block, symmetric)
    if bits < 8 and block and block % _BLOCK == 0:
        return Scheme(bits, 0, block, half_scales=True)
    return Scheme(8 if weight.kind == "depthwise" else bits, weight.channel_axis)


def _is_matrix_product(weight: Weight) -> bool:
    node = weight.node
    is_pointwise = node.op == "conv" and set(weight.shape[2:]) == set(node.attrs["strides"]) == {1}
    return node.op == "linear" or (is_pointwise and node.attrs["groups"] == 1)


def _block(weight: Weight, bits: int, settings: Settings) -> int | None:
    """The smallest block, from the wanted size up, that divides the input channels. MNN runs no other."""
    inputs, taps = weight.shape[1], math.prod(weight.shape[2:])
    wanted = settings.block_size
    if wanted is None:
        wanted = max(_BLOCK, (_WIDE_BLOCK if bits > 6 else _BLOCK) // taps // _BLOCK * _BLOCK)
    sizes = range(wanted, inputs + 1, min(wanted, _BLOCK)) if wanted else ()
    return next((size for size in sizes if inputs % size == 0), None)


def stored_bytes(weight: Weight, scheme: Scheme, format: str) -> float:
    """About what the weight takes in the file."""
    size = math.prod(weight.shape)
    if scheme == HALF:
        return 2 * size
    channels = 1 if scheme.axis is None else weight.shape[scheme.axis]
    scales = channels * (weight.shape[1] // scheme.block if scheme.block else 1)
    return size * scheme.bits / 8 + scales * (2 if scheme.half_scales else TARGETS[format].scale_bytes)
