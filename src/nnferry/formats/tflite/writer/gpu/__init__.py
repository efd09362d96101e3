"""The `gpu` profile: forms that LiteRT's GPU accelerator takes and gets right."""

from __future__ import annotations

from functools import partial

from nnferry.formats.base import FileFacts
from nnferry.formats.tflite.writer.device import Device, takes_activation
from nnferry.formats.tflite.writer.emitter import Emitter, Subgraph
from nnferry.formats.tflite.writer.fixed_sizes import dynamic_inputs, refuse_unplanned_sizes
from nnferry.formats.tflite.writer.gpu import layers
from nnferry.formats.tflite.writer.gpu.operands import fit_operator
from nnferry.formats.tflite.writer.gpu.rules import TARGET, UNROLLING
from nnferry.formats.tflite.writer.gpu.share import describe_share
from nnferry.ir import Graph
from nnferry.passes.rewrite import rewrite
from nnferry.passes.sequence import Pass, if_changed
from nnferry.passes.simplify import simplify

_NAME = "LiteRT's GPU accelerator"


def _finish(graph: Graph, main: Subgraph, facts: FileFacts) -> FileFacts:
    if dynamic := dynamic_inputs(graph):
        graph.note(f"gpu profile: the accelerator needs fixed sizes; pin {', '.join(dynamic)} with --input")
    else:
        refuse_unplanned_sizes(graph, _NAME)
        Emitter(TARGET).revise(main, fit_operator)
        for line in describe_share(main):
            graph.note(f"gpu profile: {line}")
    return facts


DEVICE = Device(
    target=TARGET,
    prepare=[
        Pass("unroll loops", if_changed(partial(rewrite, rule=UNROLLING), simplify)),
        Pass("fit layers to the GPU", partial(rewrite, rule=layers.RULES)),
    ],
    takes_activation=lambda node, activation: node.op != "conv_transpose" and takes_activation(node, activation),
    hybrid_layers="all",
    has_int4=False,
    has_int64=False,
    has_output_buffers=True,
    finish=_finish,
)
