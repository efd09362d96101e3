"""Resampling images, and drawing random numbers."""

from __future__ import annotations

from nnferry.formats.mnn.emitter import TARGET, Emitter
from nnferry.ir import Node


@TARGET.emits("random_uniform", "random_normal")
def random(out: Emitter, node: Node) -> None:
    kind = "RandomUniform" if node.op == "random_uniform" else "RandomNormal"
    out.define(node.output, out.add(kind, ("RandomUniform", {"low": 0, "high": 1}), out.plain(node.inputs[0])))
