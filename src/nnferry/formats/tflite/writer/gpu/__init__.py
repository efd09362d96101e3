"""The `gpu` profile: forms that LiteRT's GPU accelerator takes and gets right."""

from __future__ import annotations

from functools import partial

from nnferry.backend.legalize import expand
from nnferry.formats.base import FileFacts
from nnferry.formats.tflite.writer.device import Device
from nnferry.formats.tflite.writer.emitter import Subgraph
from nnferry.formats.tflite.writer.fixed_sizes import dynamic_inputs, refuse_unplanned_sizes
from nnferry.formats.tflite.writer.gpu.rules import BEFORE_LAYOUT, TARGET, UNROLLING
from nnferry.ir import Graph
from nnferry.passes.rewrite import rewrite
from nnferry.passes.sequence import Pass, if_changed
from nnferry.passes.simplify import simplify

_NAME = "LiteRT's GPU accelerator"


def _expand_norms(graph: Graph) -> None:
    """Their squares must be in sight of the pass that keeps squares within half precision."""
    rewrite(graph, lambda b, node: expand(b, node) if node.op in ("layer_norm", "rms_norm") else None)


def _finish(graph: Graph, main: Subgraph, facts: FileFacts) -> FileFacts:
    if dynamic := dynamic_inputs(graph):
        graph.note(f"gpu profile: the accelerator needs fixed sizes; pin {', '.join(dynamic)} with --input")
    else:
        refuse_unplanned_sizes(graph, _NAME)
    return facts


DEVICE = Device(
    target=TARGET,
    prepare=[
        Pass("unroll loops", if_changed(partial(rewrite, rule=UNROLLING), simplify)),
        Pass("expand norms", _expand_norms),
    ],
    before_layout=BEFORE_LAYOUT,
    has_int4=False,
    has_int64=False,
    finish=_finish,
)
