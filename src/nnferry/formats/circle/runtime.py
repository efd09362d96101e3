"""onert, Samsung ONE's runtime. It binds tensors by position, so the names come from the file."""

from __future__ import annotations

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

    def run(feeds: Mapping[str, Array]) -> Tensors:
        results = dict(zip(outputs, _infer(_session(request.path), [feeds[name] for name in inputs]), strict=True))
        return {name: results[name] for name in request.outputs or outputs}

    return run


def _session(path: Path) -> Any:
    from onert.native.libnnfw_api_pybind import infer

    if path.suffix in (".circle", ".tflite"):
        return infer.nnfw_session(str(path), "cpu")
    with tempfile.TemporaryDirectory() as folder:  # onert chooses its loader by the exact extension
        return infer.nnfw_session(str(shutil.copyfile(path, Path(folder) / "model.circle")), "cpu")


def _infer(session: Any, arrays: Sequence[Array]) -> list[Array]:
    """Through the native session, since onert's Python wrapper fails on scalars and on a change of size."""
    from onert.native.libnnfw_api_pybind import prepare_config

    bound = []  # the session only borrows these
    for position, array in enumerate(arrays):
        slot = session.input_tensorinfo(position)
        bound.append(np.array(array, slot.dtype, order="C"))
        if tuple(slot.dims) != array.shape:
            slot.dims = list(array.shape)
            session.set_input_tensorinfo(position, slot)
    session.set_prepare_config(prepare_config.ENABLE_INTERNAL_OUTPUT_ALLOC)
    session.prepare()
    for position, array in enumerate(bound):
        session.set_input(position, array)
    session.run()
    return [np.array(session.get_output(position)) for position in range(session.output_size())]
