"""LiteRT as a target: its kernels, and the rewrites in the order in which they apply."""

from __future__ import annotations

from collections.abc import Callable

from nnferry.backend.legalize import Target
from nnferry.formats.tflite.writer import quantization as quantized
from nnferry.formats.tflite.writer.emitter import Emitter
from nnferry.formats.tflite.writer.ops import arithmetic, control, indexing, matrices, movement, reductions, slicing
from nnferry.formats.tflite.writer.ops import convolution as window_kernels
from nnferry.formats.tflite.writer.ops import quantization as integer_kernels
from nnferry.formats.tflite.writer.rules import empty, integers, operands, rank, sizes, speed, windows
from nnferry.ir import Node
from nnferry.passes.rewrite import Rules

_DELEGATED_RANK = 6  # beyond it, XNNPACK fails where it should fall back
_RANK_LIMITS = {"pad": 5, "matmul": 5, "bit_xor": 4}


def rules_for(rank_limit: Callable[[Node], int], *own: Rules) -> Rules:
    return Rules(
        empty.RULES,
        sizes.RULES,
        quantized.RULES,
        *own,
        windows.BEFORE_LAYOUT,
        windows.AFTER_LAYOUT,
        integers.RULES,
        rank.rank_rules(rank_limit),
        operands.RULES,
        speed.RULES,
    )


TARGET: Target[Emitter] = Target("TFLite")
TARGET.rules = rules_for(lambda node: _RANK_LIMITS.get(node.op, _DELEGATED_RANK))
_FAMILIES = (control, arithmetic, indexing, matrices, movement, reductions, slicing, window_kernels, integer_kernels)
for _family in _FAMILIES:
    TARGET.kernels |= _family.KERNELS.kernels
