"""LiteRT's interpreter, with its default delegate (XNNPACK) unless inner tensors are wanted."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from nnferry.formats.runtime import Request, Runner
from nnferry.formats.tflite.schema import SCHEMA
from nnferry.ir.types import Array, Tensors
from nnferry.options import ReadOptions
from nnferry.wire.flat_reader import read_root
from nnferry.wire.mapped import map_file

_DETECTION = "TFLite_Detection_PostProcess"


def load(request: Request) -> Runner:
    from ai_edge_litert.interpreter import Interpreter

    partial = _partly_written(request)
    net = Interpreter(str(request.path), num_threads=request.threads, experimental_preserve_all_tensors=bool(partial))
    inputs, outputs = _ends(net, request)
    if request.signature is None and set(request.inputs) == set(inputs) and set(request.outputs) <= set(outputs):
        return _main_graph(net, request, {name: outputs[name] for name in request.outputs or outputs}, partial)
    for key in net.get_signature_list():
        if request.signature in (None, key) and (run := _signature(net.get_signature_runner(key), request)):
            return run
    if set(request.inputs) != set(inputs):
        raise ValueError(f"the file's inputs are {', '.join(inputs)}, not {', '.join(request.inputs)}")
    net = Interpreter(model_path=str(request.path), num_threads=1, experimental_preserve_all_tensors=True)
    tensors = _by_name(net.get_tensor_details())
    if missing := [name for name in request.outputs if name not in tensors]:
        raise ValueError(f"the file has no tensor named {', '.join(missing)}")
    return _main_graph(net, request, {name: tensors[name] for name in request.outputs or outputs}, partial)


def tensor_names(request: Request) -> list[str]:
    model = read_root(SCHEMA, map_file(request.path))
    if request.signature is not None and len(model.signature_defs or ()) > 1:
        return []  # a signature's runner shows only its outputs
    graph = model.subgraphs[0]
    names = (graph.tensors[int(index)].name for op in graph.operators or () for index in op.outputs)
    return list(dict.fromkeys(filter(None, names)))


def _partly_written(request: Request) -> list[int]:
    """The detection operator leaves the rows that it does not use as it finds them, so they are cleared first."""
    model = read_root(SCHEMA, map_file(request.path))
    codes = {n for n, code in enumerate(model.operator_codes or ()) if code.custom_code == _DETECTION}
    operators = (model.subgraphs[0].operators or ()) if codes else ()
    return [int(index) for op in operators if op.opcode_index in codes for index in op.outputs]


def _ends(net: Any, request: Request) -> tuple[dict[str, Any], dict[str, Any]]:
    """The inputs and the outputs. If the file's names are missing or repeated, they go by the reader's."""
    inputs, outputs = net.get_input_details(), net.get_output_details()
    names = [slot["name"] for slot in (*inputs, *outputs)]
    if all(names) and len(set(names)) == len(names):
        return _by_name(inputs), _by_name(outputs)
    from nnferry.formats.tflite.reader.interface import Interface
    from nnferry.formats.tflite.reader.model import SourceModel

    ours = Interface(SourceModel(SCHEMA, map_file(request.path)), ReadOptions())
    return dict(zip(ours.inputs, inputs, strict=True)), dict(zip(ours.outputs, outputs, strict=True))


def _by_name(details: list[dict[str, Any]]) -> dict[str, Any]:
    return {detail["name"]: detail for detail in details}


def _main_graph(net: Any, request: Request, outputs: dict[str, Any], cleared: list[int]) -> Runner:
    inputs, _ = _ends(net, request)
    shapes = {name: tuple(slot["shape"]) for name, slot in inputs.items()}

    def run(feeds: Mapping[str, Array]) -> Tensors:
        for name, slot in inputs.items():
            if feeds[name].shape != shapes[name]:
                net.resize_tensor_input(slot["index"], feeds[name].shape, strict=True)
                shapes[name] = feeds[name].shape
        net.allocate_tensors()
        if not request.keeps_state:
            net.reset_all_variables()
        for index in cleared:
            net.tensor(index)().fill(0)
        for name, slot in inputs.items():
            net.set_tensor(slot["index"], feeds[name].astype(slot["dtype"], copy=False))
        net.invoke()
        return {name: net.get_tensor(slot["index"]) for name, slot in outputs.items()}

    return run


def _signature(runner: Any, request: Request) -> Runner | None:
    """None unless the request's names are the signature's own, or those of its tensors."""
    slots = runner.get_input_details()
    inputs, outputs = _aliases(slots, request.inputs), _aliases(runner.get_output_details(), request.outputs)
    if set(request.inputs) != set(inputs) or not set(request.outputs) <= set(outputs):
        return None

    def run(feeds: Mapping[str, Array]) -> Tensors:
        results = runner(**{key: feeds[name].astype(slots[key]["dtype"], copy=False) for name, key in inputs.items()})
        return {name: results[outputs[name]] for name in request.outputs or outputs}

    return run


def _aliases(slots: dict[str, Any], wanted: Sequence[str]) -> dict[str, str]:
    if set(wanted) <= set(slots):
        return {key: key for key in slots}
    return {slot["name"]: key for key, slot in slots.items()}
