"""Each kind of damage to a graph is found."""

import subprocess
import sys

import pytest
from support import ALL_SUFFIXES, Onnx, build_graph, noise, write_graph

from nnferry.ir import INT32, TensorType, Value
from nnferry.ir.check import BrokenGraphError, check
from nnferry.ops.control import branch
from nnferry.options import WriteOptions
from nnferry.passes import sequence


def sample():
    def build(b, x):
        y = b.add(b.relu(x), 1)
        return branch(b, b.greater(b.reduce_sum(y, axes=[0, 1]), 0), lambda b: [b.neg(y)], lambda b: [y])

    return build_graph(build, {"x": noise(2, 3)})


def first(graph, op):
    return next(node for node in graph.all_nodes() if node.op == op)


def forget_a_use(graph):
    first(graph, "relu").output.uses.clear()


def invent_a_use(graph):
    first(graph, "relu").output.uses[first(graph, "greater"), 0] = None


def read_a_later_value(graph):
    first(graph, "relu").set_input(0, first(graph, "add").output)


def read_an_outer_value(graph):
    first(graph, "neg").set_input(0, Value(graph.inputs[0].type))
    first(graph, "neg").input(0).graph = graph


def unlink_a_node(graph):
    first(graph, "add").previous = graph.sink


def lose_a_producer(graph):
    first(graph, "add").output.producer = None


def change_a_size(graph):
    first(graph, "relu").output.type = TensorType(graph.inputs[0].dtype, (2, 4))


def change_a_type(graph):
    graph.inputs[0].type = TensorType(INT32, (2, 3))


def drop_an_attribute(graph):
    first(graph, "reduce_sum").attrs.clear()


def add_a_subgraph_input(graph):
    first(graph, "if").attrs["then"].add_input(graph.inputs[0].type)


def retype_a_constant(graph):
    first(graph, "add").input(1).type = TensorType(INT32, ())


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (forget_a_use, "missing from the uses"),
        (invent_a_use, "lists a use"),
        (read_a_later_value, "not defined before"),
        (read_an_outer_value, "another graph"),
        (unlink_a_node, "not linked back"),
        (lose_a_producer, "lead back"),
        (change_a_size, "has the results"),
        (change_a_type, "has the results"),
        (drop_an_attribute, "breaks its type rule"),
        (add_a_subgraph_input, "subgraph inputs"),
        (retype_a_constant, "data of another type"),
    ],
)
def test_damage_is_found(damage, message):
    graph = sample()
    check(graph)
    damage(graph)
    with pytest.raises(BrokenGraphError, match=message):
        check(graph)


def test_the_tests_name_the_pass_that_breaks_a_graph():
    with pytest.raises(BrokenGraphError) as caught:
        sequence.run_passes(sample(), [sequence.Pass("harmless", check), sequence.Pass("harmful", forget_a_use)])
    assert caught.value.__notes__ == ["after the pass 'harmful'"]


@pytest.mark.parametrize("suffix", ALL_SUFFIXES)
def test_every_target_lowers_in_named_passes(suffix, tmp_path):
    names = []
    sequence.OBSERVERS.append(lambda graph, name: names.append(name))
    graph = build_graph(lambda b, x: b.relu(x), {"x": noise(2, 3)})
    write_graph(graph, tmp_path / f"model{suffix}", WriteOptions())
    assert names.index("fuse") < names.index("legalize")


def test_a_conversion_does_not_load_the_checker(tmp_path):
    m = Onnx()
    source = tmp_path / "source.onnx"
    source.write_bytes(m.output(m.Relu(m.input("x", noise(2, 3)))).model().SerializeToString())
    script = f"""
import sys, nnferry
for suffix in {ALL_SUFFIXES!r}:
    nnferry.convert(sys.argv[1], f"{{sys.argv[1]}}{{suffix}}")
assert "nnferry.passes.sequence" in sys.modules and "nnferry.ir.check" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, source], check=True)
