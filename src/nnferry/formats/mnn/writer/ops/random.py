"""Random numbers."""

from __future__ import annotations

from nnferry.backend.target import Kernels
from nnferry.formats.mnn.writer.emitter import Emitter
from nnferry.ir import Builder, Node, OpName
from nnferry.passes.rewrite import Rules

KERNELS: Kernels[Emitter] = Kernels()
RULES = Rules()


_KINDS: dict[OpName, str] = {"random_uniform": "RandomUniform", "random_normal": "RandomNormal"}


@RULES.on(*_KINDS)
def note_fixed_random_seed(b: Builder, node: Node) -> None:
    b.note("MNN's random operators draw the same numbers every time that they run")


@KERNELS.emits(*_KINDS)
def draw(out: Emitter, node: Node) -> None:
    """Every operator replays one sequence, so each takes a share of it that no other does."""
    draws = out.net.random_nodes
    shape = out.plain(node.input(0))
    if len(draws) > 1:
        shape = out.add("Concat", ("Axis", {"axis": 0}), shape, out.ints([len(draws)]))
    numbers = out.add(_KINDS[node.op], ("RandomUniform", {"low": 0, "high": 1}), shape)  # or mean and deviation
    if len(draws) > 1:
        numbers = out.add("GatherV2", None, numbers, out.ints(draws.index(node)), out.ints(node.output.rank))
    out.define(node.output, numbers)
