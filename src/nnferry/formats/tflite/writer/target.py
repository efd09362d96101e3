"""LiteRT as a target: its kernels, and the rules in the order in which they apply."""

from __future__ import annotations

from collections.abc import Callable

from nnferry.backend.rules.empty import EMPTY_TENSORS
from nnferry.backend.rules.rank import limit_rank
from nnferry.backend.target import Kernels, Target
from nnferry.formats.tflite.writer.ops import (
    activations,
    arithmetic,
    casts,
    control,
    convolution,
    indexing,
    matrices,
    movement,
    pooling,
    quantization,
    random,
    reductions,
    resize,
    scattering,
    slicing,
    sorting,
    unary,
)
from nnferry.formats.tflite.writer.quantization import RULES as QUANTIZATION_RULES
from nnferry.formats.tflite.writer.rules import integers, operands, sizes, speed, windows
from nnferry.ir import Node
from nnferry.passes.adapters import move_axis_last
from nnferry.passes.rewrite import Rules

_DELEGATED_RANK = 6  # beyond it, XNNPACK fails where it should fall back
_RANK_LIMITS = {"pad": 5, "matmul": 5, "bit_xor": 4}

BEFORE_LAYOUT = Rules(EMPTY_TENSORS, windows.BEFORE_LAYOUT)
BEFORE_LAYOUT.on("softmax", "log_softmax", "top_k")(move_axis_last)


def rules_for(rank_limit: Callable[[Node], int], *own: Rules) -> Rules:
    return Rules(
        EMPTY_TENSORS,
        sizes.RULES,
        QUANTIZATION_RULES,
        *own,
        windows.BEFORE_LAYOUT,
        windows.AFTER_LAYOUT,
        integers.RULES,
        limit_rank(rank_limit),
        operands.RULES,
        speed.RULES,
    )


TARGET = Target(
    "TFLite",
    rules_for(lambda node: _RANK_LIMITS.get(node.op, _DELEGATED_RANK)),
    Kernels(
        activations.KERNELS,
        arithmetic.KERNELS,
        casts.KERNELS,
        control.KERNELS,
        convolution.KERNELS,
        indexing.KERNELS,
        matrices.KERNELS,
        movement.KERNELS,
        pooling.KERNELS,
        quantization.KERNELS,
        random.KERNELS,
        reductions.KERNELS,
        resize.KERNELS,
        scattering.KERNELS,
        slicing.KERNELS,
        sorting.KERNELS,
        unary.KERNELS,
    ),
)
