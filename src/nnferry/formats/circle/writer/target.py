"""onert as a target: its kernels, and the rewrites in the order in which they apply."""

from __future__ import annotations

from nnferry.backend.legalize import Target
from nnferry.formats.circle.writer.ops import arithmetic, casts, control, convolution, movement
from nnferry.formats.circle.writer.rules import integers, missing, narrow_types, windows
from nnferry.formats.tflite.writer.emitter import Emitter
from nnferry.formats.tflite.writer.rules import empty, operands, rank, sizes, speed
from nnferry.formats.tflite.writer.rules import windows as lite_windows
from nnferry.passes.rewrite import Rules

_RANK_LIMIT = 4  # beyond it, several kernels give wrong values and no error

_SHORTCUTS = Rules()
_SHORTCUTS.on("pow")(speed.simple_power)
_SHORTCUTS.on("hard_sigmoid")(speed.through_relu6)
_SHORTCUTS.on("prelu")(speed.single_slope)
_SHORTCUTS.on("elu")(speed.scaled_elu)

_WIDENED_AGAIN = Rules()  # the layout pass may move a transpose across a cast, onto bytes
_WIDENED_AGAIN.on("transpose")(narrow_types.in_a_wider_type)

BEFORE_LAYOUT = Rules(empty.RULES, windows.RULES)
BEFORE_LAYOUT.on("softmax")(operands.axis_last)

TARGET: Target[Emitter] = Target("Circle")
TARGET.rules = Rules(
    BEFORE_LAYOUT,
    _WIDENED_AGAIN,
    sizes.RULES,
    lite_windows.AFTER_LAYOUT,
    rank.rank_rules(lambda node: _RANK_LIMIT),
    integers.RULES,
    missing.RULES,
    _SHORTCUTS,
)
for _family in (control, casts, arithmetic, convolution, movement):
    TARGET.kernels |= _family.KERNELS.kernels
