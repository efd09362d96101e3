"""Random numbers."""

from __future__ import annotations

import math

from nnferry.backend.target import Kernels
from nnferry.formats.onnx.writer.emitter import Emitter
from nnferry.ir import Node

KERNELS: Kernels[Emitter] = Kernels()


@KERNELS.emits("random_uniform", "random_normal")
def random(out: Emitter, node: Node) -> None:
    op_type = "RandomUniformLike" if node.op == "random_uniform" else "RandomNormalLike"
    seed = node.attrs["seed"]
    zeros = out.step("ConstantOfShape", out.cast(node.input(0)))
    out.result(node, op_type, zeros, seed=None if seed is None else math.fmod(abs(seed), 2**24))
