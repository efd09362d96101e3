"""Random numbers. Only their distribution is kept."""

from __future__ import annotations

from collections.abc import Callable

from nnferry.formats.tflite.reader.table import NodeContext, reads
from nnferry.frontend.composites.tensorflow.random import draw, draw_classes
from nnferry.ir import Builder, OpName, Value


def _random(op: OpName) -> Callable[..., Value]:
    def read(b: Builder, shape: Value) -> Value:
        return draw(b, op, shape)

    return read


reads("RANDOM_UNIFORM", options="Random", ignores="seed seed2")(_random("random_uniform"))
reads("RANDOM_STANDARD_NORMAL", options="Random", ignores="seed seed2")(_random("random_normal"))


@reads("MULTINOMIAL", options="Random", ignores="seed seed2")
def multinomial(b: Builder, logits: Value, count: Value, *, ctx: NodeContext) -> Value:
    return draw_classes(b, logits, count, ctx.dtype())
