"""onert, Samsung ONE's runtime. It binds tensors by position, so the names come from the file."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nnferry.formats.circle.schema import SCHEMA
from nnferry.formats.runtime import Request, Runner
from nnferry.ir.types import Array, Tensors
from nnferry.wire.flat_reader import read_root
from nnferry.wire.mapped import map_file


def load(request: Request) -> Runner:
    graph = read_root(SCHEMA, map_file(request.path)).subgraphs[0]
    inputs, outputs = (
        [graph.tensors[int(index)].name for index in (() if side is None else side)]
        for side in (graph.inputs, graph.outputs)
    )
    if set(request.inputs) != set(inputs) or not set(request.outputs) <= set(outputs):
        raise ValueError(f"onert runs only whole models, and this goes from {inputs} to {outputs}")

    os.environ["NUM_THREADS"] = str(request.threads)
    sessions: dict[object, Any] = {}

    def run(feeds: Mapping[str, Array]) -> Tensors:
        session = sessions.get(shapes := tuple(feeds[name].shape for name in inputs))
        arrays = [feeds[name] for name in inputs]
        if session is None:
            session = _prepared(request.path, arrays)
            sessions.update({shapes: session} if request.keeps_state else {})
        results = dict(zip(outputs, _infer(session, arrays), strict=True))
        return {name: results[name] for name in request.outputs or outputs}

    return run


def _session(path: Path) -> Any:
    from onert.native.libnnfw_api_pybind import infer

    if path.suffix in (".circle", ".tflite"):
        return infer.nnfw_session(str(path), "cpu")
    with tempfile.TemporaryDirectory() as folder:  # onert chooses its loader by the exact extension
        return infer.nnfw_session(str(shutil.copyfile(path, Path(folder) / "model.circle")), "cpu")


def _prepared(path: Path, arrays: Sequence[Array]) -> Any:
    """The native session, since onert's Python wrapper fails on scalars and on a change of size."""
    from onert.native.libnnfw_api_pybind import prepare_config

    session = _session(path)
    for position, array in enumerate(arrays):
        slot = session.input_tensorinfo(position)
        if tuple(slot.dims) != array.shape:
            slot.dims = list(array.shape)
            session.set_input_tensorinfo(position, slot)
    session.set_prepare_config(prepare_config.ENABLE_INTERNAL_OUTPUT_ALLOC)
    session.prepare()
    return session


def _infer(session: Any, arrays: Sequence[Array]) -> list[Array]:
    bound = [np.array(array, session.input_tensorinfo(at).dtype, order="C") for at, array in enumerate(arrays)]
    for position, array in enumerate(bound):  # the session only borrows them
        session.set_input(position, array)
    session.run()
    return [np.array(session.get_output(position)) for position in range(session.output_size())]
