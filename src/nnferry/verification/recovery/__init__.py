"""Work out what an existing quantised file stands for, from the file and its source alone.

The file is read back, and its rounding is taken out: activations stay real, and each weight becomes the source's if
that lies within its rounding step. What remains of any difference is a fault.
"""

from __future__ import annotations

import functools
from dataclasses import replace

import numpy as np

from nnferry.backend.int8.fake_quantize import LAYERS, to_fake_quantize
from nnferry.errors import Error
from nnferry.ir import FLOAT32, INT8, INT32, Builder, Graph, Model, Node, Quantization, Value
from nnferry.ir.clone import clone
from nnferry.ops.quantization import integer_bias, integer_range, is_stored, stored_form
from nnferry.options import ReadOptions
from nnferry.passes.io_layout import TO_LAST
from nnferry.passes.optimize import optimize
from nnferry.passes.rewrite import rewrite
from nnferry.samples.metrics import computing_node
from nnferry.source import Source
from nnferry.verification.candidate import Candidate, Intent, Unrounded
from nnferry.verification.recovery import ends, tables, weights
from nnferry.verification.tolerances import LOSS_LIMITS, has_quantized_activations


def with_intent(file: Candidate, source: Model) -> Candidate:
    """The file with its intent and the scales of its integer ends, if it is quantised."""
    try:
        model = Source.at(file.path, ReadOptions(outputs=tuple(file.outputs.values()))).read()
        if {value.name for value in model.graph.inputs} != set(file.inputs.values()):
            raise Error("it has inputs that the source lacks")
    except Error as error:
        mode = file.info.compression
        return (
            replace(file, intent=Intent(mode, None, (), obscurity=f"nnferry cannot read it: {error}")) if mode else file
        )
    graph, theirs = model.graph, source.graph
    real = {file.inputs[value.name or ""] for value in theirs.inputs if value.is_float and value.name in file.inputs}
    named = zip(theirs.output_names, theirs.outputs, strict=True)
    real |= {file.outputs[name] for name, value in named if value.is_float and name in file.outputs}
    qparams = ends.make_real(graph, real)
    if not file.edges:
        _unpack_outputs(graph, theirs, file)
    optimize(graph)
    rewrite(graph, tables.RULES)
    if (mode := _mode(graph, file.info.compression)) is None:
        return file
    strips = has_quantized_activations(graph) and not has_quantized_activations(theirs)
    pool = functools.cache(lambda: weights.Pool(_optimized(source)))

    def unrounded(saturates: bool) -> Unrounded:
        copy = clone(model).graph
        if strips:
            to_fake_quantize(copy, INT8)
            _mark_rounded_biases(copy)
            rewrite(copy, functools.partial(_without_rounding, saturates=saturates))
            optimize(copy)
        return weights.restore(copy, pool(), mode)

    ways = [functools.cache(functools.partial(unrounded, saturates)) for saturates in (False, True)[: 1 + strips]]
    return replace(file, qparams=qparams, intent=Intent(mode, graph, ways, obscurity=_obscurity(graph, theirs)))


def _optimized(model: Model) -> Graph:
    graph = clone(model).graph
    optimize(graph)
    return graph


def _unpack_outputs(graph: Graph, source: Graph, file: Candidate) -> None:
    """A runtime gives a packed output in the layout of the model that was converted, but it is read channels-first."""
    for name, value in zip(source.output_names, source.outputs, strict=True):
        if name in file.outputs and value.rank == 4:
            position = graph.output_names.index(file.outputs[name])
            own = graph.outputs[position]
            if own.rank == 4 and own.shape[1] == value.shape[3] != own.shape[3] and isinstance(own.shape[1], int):
                graph.sink.set_input(position, Builder(graph).transpose(own, perm=TO_LAST))


def _mode(graph: Graph, declared: str | None) -> str | None:
    """That of the coarsest rounding in the file."""
    modes = {declared, weights.mode_of(graph), "int8" if has_quantized_activations(graph) else None}
    return max(filter(None, modes), key=LOSS_LIMITS.__getitem__, default=None)


def _mark_rounded_biases(graph: Graph) -> None:
    """A bias that was rounded to the steps of its layer's sums may be stored as floats all the same."""
    for node in graph:
        if node.op in ("conv", "linear") and (bias := node.inputs[2]) is not None and bias.is_constant:
            source, (_, params) = computing_node(node.input(0), ()), stored_form(node.input(1)) or (None, None)
            if (
                source is None
                or source.op != "fake_quantize"
                or params is None
                or params.scale.size not in (1, bias.size)
            ):
                continue
            step = np.broadcast_to(source.attrs["qparams"].scale * params.scale.ravel(), bias.type.static_shape)
            if (steps := integer_bias(bias.array(), step)) is not None:
                rounding = Quantization(step.astype(FLOAT32), np.zeros(step.shape, INT32), 0)
                node.set_input(2, Builder(graph, node).dequantize(steps, params=rounding))


def _without_rounding(b: Builder, node: Node, *, saturates: bool) -> Value | None:
    """Some converters drop a ReLU or a ReLU6 where the 8-bit range saturates as it would."""
    if node.op == "dequantize" and (source := node.input(0).made_by("quantize")):
        is_same = source.attrs["params"] == node.attrs["params"] and source.input(0).dtype == node.output.dtype
        return source.input(0) if is_same else None
    if node.op != "fake_quantize":
        return None
    x, qparams = node.input(0), node.attrs["qparams"]
    low, high = ((limit - int(qparams.zero_point)) * float(qparams.scale) for limit in integer_range(INT8))
    if not saturates or low or not x.made_by(*LAYERS, "add"):
        return x
    return b.clip(x, low=0.0, high=6.0) if abs(high - 6) < float(qparams.scale) else b.relu(x)


def _obscurity(graph: Graph, source: Graph) -> str:
    def computes_on_integers(graph: Graph) -> bool:
        layers = (node for node in graph.all_nodes() if node.op in LAYERS)
        cast = (value.made_by("cast", "sub") for node in layers for value in node.operands[:2] if not is_stored(value))
        return any(node.op == "round" for node in graph.all_nodes()) or any(
            node and not node.input(0).is_float for node in cast
        )

    if computes_on_integers(graph) and not computes_on_integers(source):
        return "it works out its own scales as it runs"
    return ""
