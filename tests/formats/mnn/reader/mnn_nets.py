"""Build MNN files operator by operator, and compare what we read with what the runtime computes."""

import numpy as np
from support import assert_close, run_file

from nnferry.formats.mnn import reader
from nnferry.formats.mnn.schema import SCHEMA
from nnferry.ir.evaluate import evaluate_graph
from nnferry.source import read_options
from nnferry.wire.flat_writer import encode

_TYPES = {"float32": "DT_FLOAT", "int32": "DT_INT32", "int8": "DT_INT8", "uint8": "DT_UINT8"}


class Net:
    """Tensors go by name. Operands that are not names become constants.

    net = Net()
    y = net.op("ReLU", net.input(noise(2, 3)), Relu={"slope": 0.1})
    """

    def __init__(self, prefix="t", **fields):
        self.prefix, self.fields = prefix, fields
        self.names, self.ops, self.feeds, self.subgraphs, self.described = [], [], {}, [], []

    def op(self, kind, *inputs, count=None, into=None, layout="NCHW", **table):
        indexes = [self.names.index(x if isinstance(x, str) else self.const(x)) for x in inputs]
        outputs = into or [f"{self.prefix}{len(self.names) + offset}" for offset in range(count or 1)]
        self.names += [name for name in outputs if name not in self.names]
        self.ops.append(
            {
                "type": kind,
                "name": outputs[0],
                "main": next(iter(table.items()), None),
                "inputIndexes": indexes or None,
                "outputIndexes": list(map(self.names.index, outputs)),
                "defaultDimentionFormat": layout,
            }
        )
        return outputs if count else outputs[0]

    def input(self, array, layout="NCHW", dims=None, name=None):
        array = _narrowed(array)
        table = {"dims": dims or array.shape, "dtype": _TYPES[array.dtype.name], "dformat": layout}
        name = self.op("Input", Input=table, into=name and [name])
        self.feeds[name] = array
        return name

    def const(self, array, layout="NCHW"):
        array = _narrowed(array)
        table = {"dims": array.shape, "dataFormat": layout, "dataType": _TYPES[array.dtype.name]}
        return self.op("Const", Blob=table | {f"{array.dtype.name}s": array.ravel()})

    def convert(self, x, layout="NC4HW4"):
        return self.op("ConvertTensor", x, TensorConvertInfo={"dest": layout})

    def binary(self, operation, x, y):
        return self.op("BinaryOp", x, y, BinaryOp={"opType": operation})

    def describe(self, x, **fields):
        self.described.append({"index": self.names.index(x), **fields})
        return x

    def add_subgraph(self, name, inner, outputs):
        table = {"name": name, "tensors": inner.names, "nodes": inner.ops}
        sides = {"inputs": inner.feeds, "outputs": outputs}
        self.subgraphs.append(table | {side: list(map(inner.names.index, names)) for side, names in sides.items()})

    def save(self, folder, *outputs):
        tree = {"oplists": self.ops, "tensorName": self.names, "outputName": outputs or None, "sourceType": "ONNX"}
        tree |= {"subgraphs": self.subgraphs or None, "extraTensorDescribe": self.described or None, **self.fields}
        path = folder / "net.mnn"
        path.write_bytes(encode(SCHEMA, tree).to_bytes())
        return path

    def check(self, folder, *outputs, feeds=(), tolerance=1e-4):
        """Gives the graph that was read."""
        path = self.save(folder, *outputs)
        graph = read(path)
        for feed in (self.feeds, *feeds):
            assert_close(evaluate(graph, feed), run_file(path, feed, outputs, plain_kernels=True), tolerance)
        return graph


def read(path, **options):
    return reader.read(path, read_options(**options)).graph


def evaluate(graph, feeds):
    def check_shape(value, array):
        assert all(size == got or not isinstance(size, int) for size, got in zip(value.shape, array.shape, strict=True))

    results = evaluate_graph(graph, [feeds[value.name] for value in graph.inputs], check_shape)
    return dict(zip(graph.output_names, results, strict=True))


def common(outputs, inputs, kernel=(3, 3), **fields):
    return {"outputCount": outputs, "inputCount": inputs, "kernelY": kernel[0], "kernelX": kernel[1], **fields}


def _narrowed(array):
    array = np.asarray(array)
    return array.astype({"float64": "float32", "int64": "int32"}.get(array.dtype.name, array.dtype))
