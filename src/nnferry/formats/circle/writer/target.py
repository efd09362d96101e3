"""onert as a target: its kernels, and the rules in the order in which they apply."""

from __future__ import annotations

from nnferry.backend.rules.dtype import WIDER_INTEGERS, widen
from nnferry.backend.rules.empty import EMPTY_TENSORS
from nnferry.backend.rules.rank import limit_rank
from nnferry.backend.target import Kernels, Target
from nnferry.formats.circle.writer.ops import (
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
    reductions,
    resize,
    slicing,
    unary,
)
from nnferry.formats.circle.writer.rules import integers, missing, windows
from nnferry.formats.tflite.writer.rules import sizes, speed
from nnferry.formats.tflite.writer.rules import windows as lite_windows
from nnferry.passes.adapters import move_axis_last
from nnferry.passes.rewrite import Rules

_RANK_LIMIT = 4  # beyond it, several kernels give wrong values and no error

_SHORTCUTS = Rules()
_SHORTCUTS.on("pow")(speed.expand_simple_pow)
_SHORTCUTS.on("hard_sigmoid")(speed.convert_hard_sigmoid_to_relu6)
_SHORTCUTS.on("prelu")(speed.convert_prelu_to_leaky_relu)
_SHORTCUTS.on("elu")(speed.scale_unit_elu)

BEFORE_LAYOUT = Rules(EMPTY_TENSORS, windows.RULES)
BEFORE_LAYOUT.on("softmax")(move_axis_last)

TARGET = Target(
    "Circle",
    Rules(
        BEFORE_LAYOUT,
        widen(WIDER_INTEGERS, "transpose"),  # the layout pass may move a transpose across a cast, onto bytes
        sizes.RULES,
        lite_windows.AFTER_LAYOUT,
        limit_rank(lambda node: _RANK_LIMIT),
        integers.RULES,
        missing.RULES,
        _SHORTCUTS,
    ),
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
        reductions.KERNELS,
        resize.KERNELS,
        slicing.KERNELS,
        unary.KERNELS,
    ),
)
