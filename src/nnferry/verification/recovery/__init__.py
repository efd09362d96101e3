"""Work out what an existing quantised file stands for, from the file and its source alone.

The file is read back, and its rounding is taken out: activations stay real, and each weight becomes the source's if
that lies within its rounding step. What remains of any difference is a fault.
"""

from __future__ import annotations

import functools
from dataclasses import replace

from nnferry.errors import Error
from nnferry.ir import INT8, UINT8, Builder, Graph, Model, Node
from nnferry.ir.clone import clone
from nnferry.ir.model import TUNED
from nnferry.options import ReadOptions
from nnferry.passes.dynamic_layers import has_dynamic_layers
from nnferry.passes.io_layout import TO_LAST
from nnferry.passes.optimize import optimize
from nnferry.passes.rewrite import rewrite
from nnferry.source import Source
from nnferry.verification.candidate import Candidate, Intent, Unrounded
from nnferry.verification.recovery import activations, ends, tables, weights
from nnferry.verification.tolerances import LOSS_LIMITS, has_quantized_activations


def with_intent(file: Candidate, source: Model) -> Candidate:
    """The file with its intent and the scales of its integer ends, if it is quantised."""
    try:
        return _with_intent(file, source)
    except Error as error:
        if file.info.compression is None:
            return file
        return replace(
            file, intent=Intent(file.info.compression, None, (), obscurity=f"nnferry cannot read it: {error}")
        )


def _with_intent(file: Candidate, source: Model) -> Candidate:
    model = Source.at(file.path, ReadOptions({}, tuple(file.outputs.values()), signature=file.info.signature)).read()
    graph = model.graph
    if {value.name for value in graph.inputs} != set(file.inputs.values()):
        raise Error("it has inputs that the source lacks")
    if not file.info.compression and not any(map(_reads_compressed, graph.all_nodes())):
        return file
    qparams = ends.make_real(graph, _float_ends(source.graph, file))
    if not file.edges:
        _unpack_outputs(graph, source.graph, file)
    if (mode := _mode(_canonical(graph), file.info.compression)) is None:
        return file
    rounds_activations = has_quantized_activations(graph) and not has_quantized_activations(source.graph)
    pool = functools.cache(lambda: weights.Pool(_canonical(clone(source).graph)))

    def unrounded(saturates: bool) -> Unrounded:
        copy = clone(model).graph
        if rounds_activations:
            activations.make_real(copy, saturates=saturates)
        return weights.restore(copy, pool(), mode)

    ways = [
        functools.partial(unrounded, saturates) for saturates in ((False, True) if rounds_activations else (False,))
    ]
    is_obscure = activations.spells_out_rounding(graph) and not activations.spells_out_rounding(source.graph)
    obscurity = "it works out its own scales as it runs" if is_obscure else ""
    if TUNED in model.metadata and TUNED not in source.metadata:
        obscurity = "its weights were fitted to data, which only the conversion's own verification can follow"
    return replace(file, qparams=qparams, intent=Intent(mode, graph, ways, obscurity=obscurity))


def _reads_compressed(node: Node) -> bool:
    return node.op == "dequantize" or (node.op == "gather" and node.input(0).dtype in (INT8, UINT8))


def _float_ends(source: Graph, file: Candidate) -> set[str]:
    """The file's names for the inputs and outputs that are floats in the source."""
    inputs = (file.inputs.get(value.name or "") for value in source.inputs if value.is_float)
    named = zip(source.output_names, source.outputs, strict=True)
    return set(filter(None, [*inputs, *(file.outputs.get(name) for name, value in named if value.is_float)]))


def _canonical(graph: Graph) -> Graph:
    """In the form in which a file and its source hold like weights."""
    optimize(graph)
    rewrite(graph, tables.RULES)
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
    modes.add("dynamic" if has_dynamic_layers(graph) else None)
    return max(filter(None, modes), key=LOSS_LIMITS.__getitem__, default=None)
