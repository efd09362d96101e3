"""onert, Samsung ONE's runtime. It binds tensors by position, so the names come from the file."""

from __future__ import annotations

from collections.abc import Mapping

from nnferry.formats.circle.schema import SCHEMA
from nnferry.ir.types import Array
from nnferry.verification.runtimes import Request, Runner, Tensors
from nnferry.wire.flat_reader import read_root
from nnferry.wire.mapped import map_file


def load(request: Request) -> Runner:
    import onert

    graph = read_root(SCHEMA, map_file(request.path)).subgraphs[0]
    inputs, outputs = (
        [graph.tensors[int(index)].name for index in (() if side is None else side)]
        for side in (graph.inputs, graph.outputs)
    )
    if set(request.inputs) != set(inputs) or not set(request.outputs) <= set(outputs):
        raise ValueError(f"onert runs only whole models, and this goes from {inputs} to {outputs}")
    session = onert.infer.session(str(request.path), "cpu")

    def run(feeds: Mapping[str, Array]) -> Tensors:
        results = dict(zip(outputs, session.infer([feeds[name] for name in inputs]), strict=True))
        return {name: results[name].copy() for name in request.outputs or outputs}

    return run
