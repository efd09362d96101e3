"""TensorFlow, through a session, which can feed and read any tensor of a graph."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from nnferry.formats.detect import binary_root
from nnferry.ir.types import Array
from nnferry.verification.runtimes import Request, Runner, Tensors


def load(request: Request) -> Runner:
    session, inputs, outputs = _open(request)

    def tensor(name: str, aliases: Mapping[str, str]) -> str:
        return aliases.get(name) or (name if ":" in name else f"{name}:0")

    fetches = {name: tensor(name, outputs) for name in request.outputs or outputs}

    def run(feeds: Mapping[str, Array]) -> Tensors:
        results = session.run(fetches, {tensor(name, inputs): feeds[name] for name in request.inputs})
        return {name: np.asarray(results[name]) for name in fetches}

    return run


def tensor_names(request: Request) -> list[str]:
    graph = _open(request)[0].graph
    computed = [op for op in graph.get_operations() if op.inputs and graph.is_fetchable(op)]
    return [tensor.name.removesuffix(":0") for op in computed for tensor in op.outputs]


def _open(request: Request) -> tuple[Any, dict[str, str], dict[str, str]]:
    """A session, and the tensors that the signature's input and output keys stand for."""
    import tensorflow as tf

    v1, path = tf.compat.v1, request.path
    session = v1.Session(graph=tf.Graph())
    with session.graph.as_default():
        if not path.is_dir() and path.stem != "saved_model":
            tf.import_graph_def(_graph_def(v1, path.read_bytes()), name="")
            return session, {}, {}
        signatures = v1.saved_model.load(session, ["serve"], str(path if path.is_dir() else path.parent)).signature_def
    keys = sorted(key for key in signatures if not key.startswith("__"))
    if not keys:
        return session, {}, {}
    signature = signatures[request.signature or ("serving_default" if "serving_default" in keys else keys[0])]
    inputs, outputs = ({key: side[key].name for key in sorted(side)} for side in (signature.inputs, signature.outputs))
    return session, inputs, outputs


def _graph_def(v1: Any, data: bytes) -> Any:
    from google.protobuf import text_format

    return v1.GraphDef.FromString(data) if binary_root(data) else text_format.Parse(data, v1.GraphDef())
