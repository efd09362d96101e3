"""Build TFLite and Circle files table by table, and compare their conversions with LiteRT."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from support import TOLERANCE, check_file, read_graph

from nnferry.formats.tflite.schema import SCHEMA
from nnferry.source import read_options
from nnferry.wire.flat_writer import encode

EVERYWHERE = ("numpy", "mnn", "tflite", "onnx")


def ints(*values):
    return np.array(values, np.int32)


def quant(scale, zero=0, axis=0):
    scale = np.atleast_1d(scale)
    return {"scale": scale.tolist(), "zero_point": [zero] * len(scale), "quantized_dimension": axis}


class Tensor(int):
    """An index, as opposed to a number that is to become a constant."""


class Lite:
    """A subgraph under construction. Operands that are not tensors become constants; None is an absent one.

    m = Lite()
    y = m.op("ADD", m.input(noise(2, 3)), noise(3), options=("Add", {"fused_activation_function": "RELU"}))
    check(m.output(y))
    """

    def __init__(self, main=None, schema=SCHEMA):
        self.main, self.schema = main or self, schema
        self.tensors, self.operators, self.inputs, self.outputs, self.feeds, self.fields = [], [], [], [], {}, {}
        if main is None:
            self.subgraphs, self.buffers, self.codes, self.signatures = [], [{}], [], []
        self.index = len(self.main.subgraphs)
        self.main.subgraphs.append(self)

    def tensor(self, shape=(), type="FLOAT32", name=None, data=None, **fields):
        if data is not None:
            fields["buffer"] = len(self.main.buffers)
            self.main.buffers.append({"data": np.asarray(data).tobytes()})
        name = f"t{self.index}_{len(self.tensors)}" if name is None else name
        self.tensors.append({"shape": list(shape), "type": type, "name": name, "has_rank": True, **fields})
        return Tensor(len(self.tensors) - 1)

    def constant(self, value, **fields):
        """Python floats become float32, and ints int32."""
        array = np.asarray(value)
        if not isinstance(value, np.ndarray | np.generic):
            array = array.astype({"f": np.float32, "i": np.int32, "b": bool}[array.dtype.kind])
        return self.tensor(array.shape, array.dtype.name.upper(), data=array, **fields)

    def input(self, value, name=None, **fields):
        value = np.asarray(value)
        self.inputs.append(self.tensor(value.shape, value.dtype.name.upper(), name, **fields))
        self.feeds[self.name(self.inputs[-1])] = value
        return self.inputs[-1]

    def variable(self, *shape, name=None):
        return self.tensor(shape, name=name, is_variable=True)

    def name(self, tensor):
        return self.tensors[tensor]["name"]

    def op(self, code, *operands, out="FLOAT32", options=None, custom=None):
        """`out` is a type or a tensor, or a list of them."""
        inputs = [-1 if x is None else x if isinstance(x, Tensor) else self.constant(x) for x in operands]
        results = [self.tensor(type=x) if isinstance(x, str) else x for x in (out if isinstance(out, list) else [out])]
        builtin = code if custom is None else "CUSTOM"
        narrow = min(self.schema.enum("BuiltinOperator").numbers[builtin], 127)
        entry = {"builtin_code": builtin, "deprecated_builtin_code": narrow, "version": 1 + (code == "BROADCAST_TO")}
        self.main.codes.append(entry | {"custom_code": None if custom is None else code})
        operator = {"opcode_index": len(self.main.codes) - 1, "custom_options": custom}
        if options:
            field = "builtin_options_2" if options[0].startswith("Stable") else "builtin_options"
            operator[field] = (f"{options[0]}Options", options[1])
        self.operators.append(operator | {"inputs": list(map(int, inputs)), "outputs": list(map(int, results))})
        return results if isinstance(out, list) else results[0]

    def output(self, *tensors):
        self.outputs += tensors
        return self

    def subgraph(self):
        return Lite(self.main, self.schema)

    def sign(self, key):
        sides = {"inputs": self.inputs, "outputs": self.outputs}
        maps = {k: [{"name": f"{k}_{n}", "tensor_index": int(i)} for n, i in enumerate(v)] for k, v in sides.items()}
        self.main.signatures.append({"signature_key": key, "subgraph_index": self.index, **maps})
        return self

    def to_bytes(self):
        subgraphs = [
            {"tensors": g.tensors, "operators": g.operators, **g.fields}
            | {"inputs": list(map(int, g.inputs)), "outputs": list(map(int, g.outputs))}
            for g in self.subgraphs
        ]
        tables = {"operator_codes": self.codes, "buffers": self.buffers, "signature_defs": self.signatures}
        return encode(self.schema, {"version": 3, "subgraphs": subgraphs, **tables}, alignment=16).to_bytes()


def single(code, *inputs, constants=(), **settings):
    m = Lite()
    results = m.op(code, *map(m.input, inputs), *constants, **settings)
    return m.output(*(results if isinstance(results, list) else [results]))


@contextmanager
def saved(model):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "source"
        path.write_bytes(model.to_bytes() if isinstance(model, Lite) else model)
        yield path


def read(model, **options):
    with saved(model) as path:
        return read_graph(path, read_options(**options))


def litert(model, delegate=False):
    """A function from feeds to outputs. State lives on between its calls."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    kernels = OpResolverType.AUTO if delegate else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    content = model.to_bytes() if isinstance(model, Lite) else model
    net = Interpreter(model_content=content, experimental_op_resolver_type=kernels)
    net.allocate_tensors()

    def run(feeds):
        for slot in net.get_input_details():
            if tuple(slot["shape"]) != feeds[slot["name"]].shape:
                net.resize_tensor_input(slot["index"], feeds[slot["name"]].shape)
        net.allocate_tensors()
        for slot in net.get_input_details():
            net.set_tensor(slot["index"], feeds[slot["name"]])
        net.invoke()
        return {slot["name"]: net.get_tensor(slot["index"]) for slot in net.get_output_details()}

    return run


def check(model, feeds=None, targets=EVERYWHERE, *, expected=None, tolerance=TOLERANCE, **options):
    """Compare with LiteRT's plain kernels, or with `expected`: a list of arrays in the outputs' order."""
    feeds = model.feeds if feeds is None else feeds
    feeds = [feeds] if isinstance(feeds, dict) else feeds
    if expected is None:
        expected = [litert(model)(feed) for feed in feeds]
    elif isinstance(expected, list):
        expected = dict(zip(map(model.name, model.outputs), expected, strict=True))
    with saved(model) as path:
        return check_file(path, feeds, expected, targets, tolerance=tolerance, **options)
