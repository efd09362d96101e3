"""Random numbers."""

from __future__ import annotations

from nnferry.backend.target import Kernels
from nnferry.formats.tflite.writer.emitter import Emitter
from nnferry.ir import Node

KERNELS: Kernels[Emitter] = Kernels()


@KERNELS.emits("random_uniform", "random_normal")
def random(out: Emitter, node: Node) -> None:
    """Two zero seeds ask for a different stream on each load."""
    seed = node.attrs["seed"]
    code = "RANDOM_UNIFORM" if node.op == "random_uniform" else "RANDOM_STANDARD_NORMAL"
    seeds = {"seed": 0, "seed2": 0} if seed is None else {"seed": seed % 2**63, "seed2": 1}
    out.op(code, [out.int32(node.input(0))], node.outputs, **seeds)
