"""ncnn as a target: its kernels, and the rules in the order in which they apply."""

from __future__ import annotations

from nnferry.backend.rules.empty import EMPTY_TENSORS
from nnferry.backend.rules.rank import limit_rank
from nnferry.backend.rules.unroll import unroll
from nnferry.backend.target import Kernels, Target
from nnferry.formats.ncnn.writer import quantization
from nnferry.formats.ncnn.writer.batch import highest_rank
from nnferry.formats.ncnn.writer.ops import (
    activations,
    arithmetic,
    convolution,
    indexing,
    logic,
    matrices,
    movement,
    norms,
    pooling,
    recurrent,
    reductions,
    resize,
    sampling,
    slicing,
    unary,
)
from nnferry.ir import Node
from nnferry.ir.types import MAX_RANK
from nnferry.passes.rewrite import Rules

_MERGE_THEIR_AXES = ("gather", "linear", "softmax", "cumsum", "cast")


def _highest_rank(node: Node) -> int:
    return MAX_RANK if node.op in _MERGE_THEIR_AXES else highest_rank(node)


TARGET = Target(
    "ncnn",
    Rules(
        unroll(),
        EMPTY_TENSORS,
        quantization.RULES,
        movement.RULES,
        arithmetic.RULES,
        convolution.RULES,
        indexing.RULES,
        matrices.RULES,
        norms.RULES,
        sampling.RULES,
        slicing.RULES,
        limit_rank(_highest_rank, prefers_rank_4=False),
    ),
    Kernels(
        activations.KERNELS,
        arithmetic.KERNELS,
        convolution.KERNELS,
        indexing.KERNELS,
        logic.KERNELS,
        matrices.KERNELS,
        movement.KERNELS,
        norms.KERNELS,
        pooling.KERNELS,
        quantization.KERNELS,
        recurrent.KERNELS,
        reductions.KERNELS,
        resize.KERNELS,
        sampling.KERNELS,
        slicing.KERNELS,
        unary.KERNELS,
    ),
    lacks={
        "if": "a branch that depends on the data",
        "while": "a loop whose length is not fixed, or is too long to write out",
        "nms": "non-maximum suppression",
    },
)
