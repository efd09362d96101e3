"""TensorFlow, through a session, which can feed and read any tensor of a graph.

Our reader only translates names here. The file is loaded and run by TensorFlow alone.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from nnferry.formats.protobuf_roots import binary_root
from nnferry.formats.runtime import Request, Runner
from nnferry.formats.tensorflow.reader import STATE_INPUT, STATE_OUTPUT
from nnferry.formats.tensorflow.reader.interface import choose_interface, find_tensor
from nnferry.formats.tensorflow.reader.model import Source
from nnferry.formats.tensorflow.reader.nodes import Tensor
from nnferry.formats.tensorflow.reader.walk import VARIABLES
from nnferry.ir.types import Array, Tensors
from nnferry.options import InputSpec, ReadOptions


def _full_name(tensor: Tensor) -> str:
    return f"{tensor[0].name}:{tensor[1]}"


class _Names:
    """TensorFlow's names for a request's tensors, and for the variables that its state stands for."""

    def __init__(self, request: Request) -> None:
        self.source = source = Source(request.path, request.signature)
        self.assigned = self._variables(request.inputs, STATE_INPUT)
        implied = [variable + STATE_OUTPUT for variable in self.assigned.values()]
        self.read = self._variables(request.outputs or tuple(implied), STATE_OUTPUT)
        fed = [name for name in request.inputs if name not in self.assigned]
        wanted = [name for name in request.outputs if name not in self.read]
        self.top_level = {node.name for node in source.program.top_level}
        interface = choose_interface(source, ReadOptions(dict.fromkeys(fed, InputSpec(())), wanted))
        self.feeds = {name: _full_name(find_tensor(source, name)) for name in fed}
        # A call waits for all its arguments, even those that the wanted results do not use.
        given = [endpoint.info.name for endpoint in source.inputs.values() if endpoint.tensor[0].op == "Placeholder"]
        self.unfed = [name for name in given if name not in self.feeds.values()]
        results = zip(wanted or interface.outputs, interface.function.results, strict=True)
        self.fetches = {name: _full_name(tensor) for name, tensor in results}

    def _variables(self, names: tuple[str, ...], suffix: str) -> dict[str, str]:
        nodes = self.source.program.nodes
        stems = {name: name.removesuffix(suffix) for name in names if name.endswith(suffix)}
        return {name: stem for name, stem in stems.items() if stem in nodes and nodes[stem].op in VARIABLES}

    @property
    def reaches_into_calls(self) -> bool:
        tensors = (*self.feeds.values(), *self.fetches.values())
        return any(name.rpartition(":")[0] not in self.top_level for name in tensors)


def load(request: Request) -> Runner:
    import tensorflow as tf

    names = _Names(request)
    session = _open(names.source, inline=names.reaches_into_calls or bool(names.unfed))
    fillers = {name: _filler(session.graph.get_tensor_by_name(name)) for name in names.unfed}
    setters = []
    values = {}
    getters = {}
    with session.graph.as_default():
        for name, variable in (names.assigned | names.read).items():
            handle = session.graph.get_tensor_by_name(f"{variable}:0")
            dtype, is_resource = handle.op.get_attr("dtype"), handle.dtype == tf.resource
            if name in names.read:
                getters[name] = tf.raw_ops.ReadVariableOp(resource=handle, dtype=dtype) if is_resource else handle
            else:
                values[name] = value = tf.compat.v1.placeholder(dtype)
                assign = tf.raw_ops.AssignVariableOp if is_resource else tf.raw_ops.Assign
                setters.append(assign(**{"resource" if is_resource else "ref": handle}, value=value))

    def run(feeds: Mapping[str, Array]) -> Tensors:
        session.run(setters, {value: feeds[name] for name, value in values.items()})
        results = session.run(names.fetches, fillers | {tensor: feeds[name] for name, tensor in names.feeds.items()})
        return {name: np.array(result) for name, result in (results | session.run(getters)).items()}

    return run


def _filler(tensor: Any) -> Array:
    shape = [1 if size is None else size for size in tensor.shape] if tensor.shape.rank else []
    return np.full(shape, b"" if tensor.dtype.name == "string" else 0, tensor.dtype.as_numpy_dtype)


def tensor_names(request: Request) -> list[str]:
    """Leaves out what lies inside TensorFlow 1's loops and conditionals, which a session cannot give."""
    names = _Names(request)
    graph = _open(names.source, inline=True).graph
    readable = _unconditional(graph)
    operations = [op for op in graph.get_operations() if op.inputs and op.name in readable]
    tensors = [tensor for op in operations for tensor in op.outputs if tensor.dtype.is_numpy_compatible]
    return [tensor.name.removesuffix(":0") for tensor in tensors if tensor.op.name in names.source.program.nodes]


def _unconditional(graph: Any) -> set[str]:
    depths: dict[str, int] = {}
    changes = {"Enter": 1, "Switch": 1, "Merge": -1, "Exit": -2}
    for op in graph.get_operations():  # in an order that can run, but for the edges that close loops
        sources = [*(tensor.op for tensor in op.inputs), *op.control_inputs]
        closes_loop = any(source.type == "NextIteration" for source in sources)
        change = 0 if closes_loop else changes.get(op.type.removeprefix("Ref"), 0)
        depths[op.name] = max((depths.get(source.name, 0) for source in sources), default=0) + change
    return {name for name, depth in depths.items() if depth == 0}


def _open(source: Source, inline: bool) -> Any:
    import tensorflow as tf

    v1 = tf.compat.v1
    session = v1.Session(graph=tf.Graph())
    with session.graph.as_default():
        if source.meta_graph is None:
            graph_def = _graph_def(v1, source.path.read_bytes())
            tf.import_graph_def(_inlined(v1, graph_def) if inline else graph_def, name="")
            session.run(source.initializer_names)
            return session
        meta_graph = v1.saved_model.load(session, list(source.meta_graph.meta_info_def.tags), str(source.path.parent))
    if not inline or not meta_graph.graph_def.library.function:
        return session
    session.close()
    session, saver = v1.Session(graph=tf.Graph()), meta_graph.saver_def
    with session.graph.as_default():
        tf.import_graph_def(_inlined(v1, meta_graph.graph_def), name="")
    if saver.restore_op_name:
        prefix = str(source.path.parent / "variables" / "variables")
        session.run(saver.restore_op_name, {saver.filename_tensor_name: prefix})
    paths = {f"{node}:0": str(source.path.parent / "assets" / name) for node, name in source.assets.items()}
    session.run(source.initializer_names, paths)
    return session


def _graph_def(v1: Any, data: bytes) -> Any:
    from google.protobuf import text_format

    return v1.GraphDef.FromString(data) if binary_root(data) else text_format.Parse(data, v1.GraphDef())


def _inlined(v1: Any, graph_def: Any) -> Any:
    """TensorFlow's own inlining names a call's nodes call/node, as our reader does."""
    from tensorflow.python.grappler import tf_optimizer

    if not graph_def.library.function:
        return graph_def
    for function in graph_def.library.function:
        for name in ("api_implements", "_noinline", "_XlaMustCompile"):
            function.attr.pop(name, None)
    for node in (*graph_def.node, *(node for function in graph_def.library.function for node in function.node_def)):
        node.attr.pop("_lower_using_switch_merge", None)
    config = v1.ConfigProto()
    config.graph_options.rewrite_options.optimizers.append("function")
    config.graph_options.rewrite_options.min_graph_nodes = -1
    meta_graph = v1.MetaGraphDef(graph_def=graph_def)
    meta_graph.collection_def["train_op"].node_list.value.extend(node.name for node in graph_def.node)
    return tf_optimizer.OptimizeGraph(config, meta_graph)
