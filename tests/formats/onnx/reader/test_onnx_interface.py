"""Inputs, outputs, pins and cuts."""

import numpy as np
import pytest
from formats.onnx.reader.onnx_checks import assert_refused, check_expected, read_graph
from onnx import TensorProto, helper
from support import Onnx, check_onnx, noise, op_names

from nnferry.formats.onnx.reader import read
from nnferry.options import ReadOptions

X, WEIGHTS = noise(2, 4), noise(4, 3)


def names(graph):
    return [value.name for value in graph.inputs], graph.output_names


def chain():
    m = Onnx()
    m.input("unused", noise(1))
    m.Relu(m.input("x", X, shape=["N", 4]), outputs=["hidden"])
    m.MatMul("hidden", WEIGHTS, outputs=["logits"], name="head")
    m.ArgMax("logits", axis=1, outputs=["best"])
    m.Neg("best", outputs=["y"])
    return m.output("y")


def test_names_order_and_dynamic_sizes_are_kept(tmp_path):
    model = read(chain().save(tmp_path / "m.onnx"), ReadOptions())
    graph = model.graph
    assert names(graph) == (["unused", "x"], ["y"])
    assert str(graph.outputs[0].type) == "int64[N, 1]"
    assert model.source_ops == 4


@pytest.mark.parametrize("size", ["?", "", "-1", "None", -1, 0, None])
def test_placeholders_are_unrelated_sizes(size):
    m = Onnx()
    first, second = read_graph(m.output(m.Relu(m.input("x", X, shape=[size, size])))).inputs[0].shape
    assert first != second
    assert first.name is None


def test_choosing_outputs_drops_what_they_do_not_need():
    graph = read_graph(chain(), outputs=["logits", "hidden"])
    assert names(graph) == (["x"], ["logits", "hidden"])
    assert op_names(graph) == ["relu", "matmul"]


def test_a_cut_takes_its_type_from_upstream():
    best = np.int64([[2], [0], [1]])
    assert read_graph(chain(), inputs={"best": (3, 1)}).inputs[0].dtype == np.int64
    check_expected(chain(), {"best": best}, {"y": -best}, inputs={"best": (3, 1)})


def test_cuts_avoid_unsupported_operators():
    m = Onnx()
    m.Decode(m.input("x", X), outputs=["pixels"])
    m.output(m.Draw(m.Relu("pixels", outputs=["features"])))
    assert_refused(m, r"(?s)Decode is not supported: at Decode_0.*Draw is not supported: at Draw_2.*--input")
    check_expected(m, {"pixels": X}, {"features": np.maximum(X, 0)}, inputs={"pixels": (2, 4)}, outputs=["features"])


def test_a_pin_that_cannot_fit_names_the_node_and_both_sizes():
    assert_refused(chain(), r"head \(MatMul\).* 5 and 4", inputs={"x": (2, 5)})


def test_a_misspelled_name_lists_near_ones():
    assert_refused(chain(), "did you mean logits", outputs=["logit"])


def test_an_initializer_that_is_an_input_is_constant_unless_named():
    m = Onnx()
    weights = m.constant(WEIGHTS)
    m.inputs.append(helper.make_tensor_value_info(weights, TensorProto.FLOAT, WEIGHTS.shape))
    m.output(m.MatMul(m.input("x", X), weights))
    assert names(read_graph(m))[0] == ["x"]
    check_onnx(m, {weights: noise(4, 3, seed=1), "x": X}, inputs={weights: (4, 3)})


def test_an_input_without_a_shape_needs_one():
    m = Onnx()
    m.inputs.append(helper.make_tensor_value_info("x", TensorProto.FLOAT, None))
    m.output(m.Relu("x"))
    assert_refused(m, "no declared shape")
    check_onnx(m, {"x": X}, inputs={"x": ("N", 4)})


def test_a_sequence_cannot_be_an_output():
    m = Onnx()
    assert_refused(m.output(m.SplitToSequence(m.input("x", X))), "is a sequence")


def test_nodes_may_come_in_any_order():
    m = chain()
    m.nodes.reverse()
    assert op_names(read_graph(m)) == ["relu", "matmul", "arg_max", "neg"]


def test_depth_needs_no_recursion():
    m = Onnx()
    y = m.input("x", X)
    for _ in range(3000):
        y = m.Tanh(y)
    assert len(op_names(read_graph(m.output(y)))) == 3000
