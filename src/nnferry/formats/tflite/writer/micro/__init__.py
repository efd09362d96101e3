"""The `micro` profile: fixed sizes, and only the operators and types that TensorFlow Lite Micro has."""

from __future__ import annotations

from functools import partial

from nnferry.errors import UnsupportedError
from nnferry.formats.base import FileFacts
from nnferry.formats.tflite.writer.device import Device
from nnferry.formats.tflite.writer.emitter import Emitter, Subgraph
from nnferry.formats.tflite.writer.fixed_sizes import dynamic_inputs, refuse_unplanned_sizes
from nnferry.formats.tflite.writer.micro.arena import arena_bytes
from nnferry.formats.tflite.writer.micro.kernels import NAME
from nnferry.formats.tflite.writer.micro.operands import fit_operator, refuse_wide_types
from nnferry.formats.tflite.writer.micro.rules import TARGET, UNROLLING
from nnferry.ir import Graph
from nnferry.passes.rewrite import rewrite
from nnferry.passes.sequence import Pass, if_changed
from nnferry.passes.simplify import simplify

# The methods of MicroMutableOpResolver that are not simply the operator's words.
_RESOLVER_NAMES = {"BATCH_MATMUL": "BatchMatMul", "CUMSUM": "CumSum", "PADV2": "PadV2"}


def _require_fixed_inputs(graph: Graph) -> None:
    if dynamic := dynamic_inputs(graph):
        raise UnsupportedError(f"{NAME} needs fixed sizes; pin {', '.join(dynamic)} with --input")


def _finish(graph: Graph, main: Subgraph, facts: FileFacts) -> FileFacts:
    refuse_unplanned_sizes(graph, NAME)
    Emitter(TARGET).revise(main, fit_operator)
    refuse_wide_types(main)
    codes = {operator.code for operator in main.all_operators()}
    methods = sorted("Add" + (_RESOLVER_NAMES.get(code) or code.title().replace("_", "")) for code in codes)
    return facts._replace(arena_bytes=arena_bytes(main), operators_to_register=methods)


DEVICE = Device(
    NAME,
    TARGET,
    prepare=[
        Pass("require fixed inputs", _require_fixed_inputs),
        Pass("unroll loops", if_changed(partial(rewrite, rule=UNROLLING), simplify)),
        Pass("refuse unplanned sizes", partial(refuse_unplanned_sizes, runtime=NAME)),
    ],
    has_uint8_kernels=False,
    hybrid_layers="none",
    has_int4=False,
    has_int64=False,
    finish=_finish,
)
