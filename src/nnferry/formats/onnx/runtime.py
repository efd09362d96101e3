"""ONNX Runtime on the CPU. To feed or read inner tensors, it is given a copy of the graph cut to them."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from nnferry.formats.onnx.reader.tensors import blobs_folder
from nnferry.formats.onnx.schema import SCHEMA
from nnferry.formats.runtime import OperatorTime, Request, Runner
from nnferry.ir.types import Array, Tensors
from nnferry.wire.mapped import map_file
from nnferry.wire.proto_read import parse_binary
from nnferry.wire.proto_schema import Message

_PROFILED_RUNS = 3  # the last counts
_KERNEL = "_kernel_time"
_SPECIAL_TYPE_NAMES = {"float32": "FLOAT", "float64": "DOUBLE"}


def load(request: Request) -> Runner:
    graph = _info(request)
    constants = {tensor.name for tensor in graph.initializer}
    declared = {value.name: value for value in graph.input}
    outputs = list(request.outputs) or [value.name for value in graph.output]
    is_whole = set(declared) - constants == set(request.inputs) and set(outputs) == {v.name for v in graph.output}
    sessions: dict[bool, Any] = {}

    def run(feeds: Mapping[str, Array]) -> Tensors:
        as_written = is_whole and all(_fits(feeds[name], declared[name]) for name in request.inputs)
        if as_written not in sessions:
            model = str(request.path) if as_written else _cut(request, feeds, outputs)
            sessions[as_written] = _session(model, request)
        results = sessions[as_written].run(outputs, {name: feeds[name] for name in request.inputs})
        return dict(zip(outputs, results, strict=True))

    return run


def tensor_names(request: Request) -> list[str]:
    return [name for node in _info(request).node if node.op_type != "Constant" for name in node.output if name]


def profile(request: Request, feeds: Tensors) -> list[OperatorTime]:
    with tempfile.TemporaryDirectory() as folder:
        session = _session(str(request.path), request, f"{folder}/profile")
        for _ in range(_PROFILED_RUNS):
            session.run(None, feeds)
        events = json.loads(Path(session.end_profiling()).read_bytes())
    start = max(event["ts"] for event in events if event["name"] == "model_run")
    last = (event for event in events if event["ts"] >= start and event["name"].endswith(_KERNEL))
    return [
        OperatorTime(each["name"].removesuffix(_KERNEL), each["args"]["op_name"], each["dur"] / 1000) for each in last
    ]


def _info(request: Request) -> Message:
    """The graph without its large weights."""
    return parse_binary(SCHEMA, "ModelProto", map_file(request.path), str(request.path)).root.graph


def _session(model: str | bytes, request: Request, profile_prefix: str = "") -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = request.threads
    options.log_severity_level = 3
    options.enable_profiling, options.profile_file_prefix = bool(profile_prefix), profile_prefix
    if isinstance(model, bytes):
        folder = str(blobs_folder(request.path) or request.path.absolute().parent)
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _fits(array: Array, declared: Message) -> bool:
    """A pinned shape may replace a declared size, which ONNX Runtime would refuse."""
    sizes = declared.type.tensor_type.shape.dim
    return all(size.dim_value <= 0 or size.dim_value == given for size, given in zip(sizes, array.shape, strict=False))


def _cut(request: Request, feeds: Mapping[str, Array], outputs: list[str]) -> bytes:
    """The model from the requested inputs, of any shape, to the outputs."""
    model = SCHEMA["ModelProto"].FromString(request.path.read_bytes())
    graph, fed = model.graph, set(request.inputs)
    needed = set(outputs) - fed
    for position in reversed(range(len(graph.node))):
        node = graph.node[position]
        if needed.isdisjoint(node.output):
            del graph.node[position]
            continue
        needed.update(name for name in _names_read(node) if name and name not in fed)
        node.output[:] = [f"{name}#replaced" if name in fed else name for name in node.output]
    for position in reversed(range(len(graph.initializer))):
        if graph.initializer[position].name not in needed:
            del graph.initializer[position]
    if blobs_folder(request.path):  # ONNX Runtime follows no link out of the folder that it is given
        for entry in (entry for tensor in graph.initializer for entry in tensor.external_data):
            entry.value = (request.path.parent / entry.value).resolve().name if entry.key == "location" else entry.value
    for field in ("input", "output", "value_info"):
        graph.ClearField(field)
    for name in request.inputs:
        type_name = _SPECIAL_TYPE_NAMES.get(feeds[name].dtype.name, feeds[name].dtype.name.upper())
        graph.input.add(name=name).type.tensor_type.elem_type = SCHEMA.enum("DataType")[type_name]
    for name in outputs:
        graph.output.add(name=name)
    model.ir_version = max(model.ir_version, 4)  # before 4, every initializer had to be an input too
    return bytes(model.SerializeToString())


def _names_read(node: Message) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        yield from (value.name for value in attribute.g.output)
        for inner in attribute.g.node:
            yield from _names_read(inner)
