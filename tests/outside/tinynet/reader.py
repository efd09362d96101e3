from __future__ import annotations

import json
from typing import NamedTuple

import numpy as np
from outside.tinynet import FORMAT

from nnferry.errors import UnsupportedError
from nnferry.frontend.context import Walk, reading
from nnferry.frontend.cut import declared_input, needed_nodes, prune
from nnferry.frontend.table import Operator, OpTable
from nnferry.ir import FLOAT32, Builder, Graph, Model, Value, constant

TABLE = OpTable(plugins=FORMAT.name)


@TABLE.registers(["Sum"], Operator)
def total(b: Builder, x: Value, y: Value) -> Value:
    return b.add(x, y)


@TABLE.registers(["Product"], Operator)
def product(b: Builder, x: Value, y: Value) -> Value:
    return b.mul(x, y)


@TABLE.registers(["Leaky"], Operator)
def leaky(b: Builder, x: Value, *, slope: float = 0.0) -> Value:
    return b.leaky_relu(x, slope=slope)


class SourceNode(NamedTuple):
    op: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict


def operators():
    return TABLE.names()


def read(path, options):
    net = json.loads((path / "net.json").read_bytes())
    nodes, outputs = [SourceNode(*node) for node in net["nodes"]], options.outputs or net["outputs"]
    graph = Graph()
    values = {name: constant(np.float32(data)) for name, data in net["constants"].items()}
    for name, shape in net["inputs"].items():
        values[name] = graph.add_input(declared_input(options, name, FLOAT32, tuple(shape)), name)

    b, walk = Builder(graph), Walk()
    with reading(path, FORMAT.title, options):
        for node in needed_nodes(nodes, outputs, values):
            with walk.at(b, node.outputs[0], node.op, node.outputs):
                if (operator := TABLE.find(node.op)) is None:
                    raise UnsupportedError("this operator is not supported")
                if not walk.causes:
                    results = operator.call(b, [values[name] for name in node.inputs], node.attributes)
                    values.update(zip(node.outputs, results, strict=True))
        walk.finish()
    for name in outputs:
        graph.add_output(values[name], name)
    prune(graph)
    return Model([graph], len(nodes))
