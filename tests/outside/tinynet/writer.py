import json
from functools import partial

from nnferry.backend.legalize import legalize
from nnferry.backend.naming import separate_outputs
from nnferry.backend.quant_support import QuantSupport
from nnferry.backend.target import Kernels, Target
from nnferry.formats.base import FileFacts
from nnferry.ir import FLOAT32
from nnferry.passes.rewrite import Rules
from nnferry.passes.sequence import Pass, run_passes

KERNELS = Kernels()
RULES = Rules()


class Emitter:
    def __init__(self, graph):
        self.names = {value: value.name for value in graph.inputs}
        self.names.update(zip(graph.outputs, graph.output_names, strict=True))
        self.constants = {}
        self.nodes = []

    def name(self, value):
        name = self.names.setdefault(value, f"#{len(self.names)}")
        if value.is_constant:
            self.constants[name] = value.array().tolist()
        return name

    def add(self, op, node, **attributes):
        self.nodes.append([op, list(map(self.name, node.operands)), [self.name(node.output)], attributes])


@KERNELS.emits("add", "mul", types=[FLOAT32])
def arithmetic(out, node):
    out.add("Sum" if node.op == "add" else "Product", node)


@KERNELS.emits("leaky_relu", "relu", types=[FLOAT32])
def leaky(out, node):
    out.add("Leaky", node, slope=node.attrs.get("slope", 0.0))


@KERNELS.emits("identity", types=[FLOAT32])
def copy(out, node):
    out.add("Leaky", node, slope=1.0)


@RULES.on("sub")
def expand_sub(b, node):
    return b.add(node.input(0), b.mul(node.input(1), -1))


TARGET = Target("TinyNet", RULES, KERNELS)
QUANTIZATION = QuantSupport()


def lower(graph, options):
    run_passes(graph, [Pass("legalize", partial(legalize, target=TARGET)), Pass("separate outputs", separate_outputs)])


def write(model, path, options):
    graph = model.graph
    out = Emitter(graph)
    for node in graph:
        TARGET.emit(out, node)
    inputs = {value.name: value.type.static_shape for value in graph.inputs}
    net = {"inputs": inputs, "outputs": graph.output_names, "constants": out.constants, "nodes": out.nodes}
    path.mkdir()
    (path / "net.json").write_text(json.dumps(net))
    return FileFacts(len(out.nodes))
