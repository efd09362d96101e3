"""If, Loop, Scan, sequences and functions."""

import numpy as np
import pytest
from formats.onnx.reader.onnx_checks import assert_refused, read_graph
from onnx import AttributeProto, TensorProto, helper
from support import Onnx, check_onnx, noise, op_names

X = noise(2, 3)


def branches(m, condition, then, otherwise):
    graphs = m.subgraph(), m.subgraph()
    for graph, build in zip(graphs, (then, otherwise), strict=True):
        graph.output(build(graph))
    return m.If(condition, then_branch=graphs[0], else_branch=graphs[1])


def loop_body(m):
    body = m.subgraph()
    return body, body.input(f"{body.prefix}i", np.int64(0)), body.input(f"{body.prefix}go", True)


def squeeze_if_one(m, x, axis):
    is_one = m.Equal(m.Gather(m.Shape(x), axis), 1)
    return branches(m, is_one, lambda g: g.Squeeze(x, [axis]), lambda g: g.Identity(x))


def test_nested_branches_read_outer_values():
    m = Onnx()
    x, first, second = m.input("x", X), m.input("first", True), m.input("second", [True])
    doubled = m.Add(x, x)
    m.output(
        branches(
            m, first, lambda g: branches(g, second, lambda h: h.Relu(doubled), lambda h: h.Neg(x)), lambda g: g.Abs(x)
        )
    )
    check_onnx(m, [{"x": X, "first": one, "second": [other]} for one in (True, False) for other in (True, False)])


def test_a_constant_condition_leaves_the_other_branch_unread():
    m = Onnx()
    x = m.input("x", X)
    m.output(branches(m, m.Equal(m.Size(x), 6), lambda g: g.Relu(x), lambda g: g.Mystery(x)))
    assert op_names(read_graph(m)) == ["relu"]


def test_the_branch_whose_rank_cannot_run_is_left_out():
    m = Onnx()
    y = m.input("x", noise(2, 3, 1), shape=["N", 3, "T"])
    for _ in range(40):  # one reading of each branch, or this would never end
        y = m.Unsqueeze(m.Gemm(squeeze_if_one(m, y, 2), np.eye(3, dtype=np.float32)), [2])
        y = m.Mul(y, "x")
    graph = read_graph(m.output(y))
    assert "if" not in op_names(graph)
    assert "the source fails whenever it is taken" in graph.notes[0]
    check_onnx(m, [m.feeds, {"x": noise(4, 3, 1)}])


def test_branches_of_different_rank_that_both_run_are_both_kept():
    m = Onnx()
    y = squeeze_if_one(m, m.input("x", noise(2, 3, 1), shape=[2, 3, "T"]), 2)
    m.output(m.Flatten(m.Softmax(y, axis=-1)))
    check_onnx(m, [m.feeds, {"x": noise(2, 3, 4)}])


def test_a_rank_may_stay_open_until_after_the_enclosing_branch():
    m = Onnx()
    x, flag = m.input("x", noise(2, 3, 1), shape=[2, 3, "T"]), m.input("flag", True)
    m.output(m.Flatten(m.Softmax(branches(m, flag, lambda g: squeeze_if_one(g, x, 2), lambda g: g.Neg(x)))))
    check_onnx(m, [{"x": noise(2, 3, size), "flag": flag} for size in (1, 4) for flag in (True, False)])


def test_an_output_whose_rank_varies_needs_a_pin():
    m = Onnx()
    m.output(squeeze_if_one(m, m.input("x", noise(2, 1), shape=[2, "T"]), 1))
    assert_refused(m, r"after If_3 \(If\).*ranks must be fixed; pin")
    check_onnx(m, inputs={"x": (2, 1)})


@pytest.mark.parametrize("bounds", [([0], [1]), ([-1], [2**63 - 1])])
def test_a_slice_of_one_has_size_one_unless_the_input_is_empty(bounds):
    m = Onnx()
    m.output(squeeze_if_one(m, m.Slice(m.input("x", X, shape=[2, "T"]), *bounds, [1]), 1))
    assert "not empty" in read_graph(m).notes[0]
    check_onnx(m, [m.feeds, {"x": noise(2, 1)}])


def test_squeeze_without_axes_serves_a_batch_of_one_and_of_more():
    m = Onnx()
    features = m.Squeeze(m.input("x", noise(1, 4, 1, 1), shape=["N", 4, 1, 1]))
    m.output(m.Reshape(m.Softmax(features, axis=0), [-1, 4]))
    check_onnx(m, [m.feeds, {"x": noise(3, 4, 1, 1)}])


@pytest.mark.parametrize("rows", [2, "N"])
def test_splitting_into_ones_drops_the_axis_as_pytorch_exports_expect(rows):
    m = Onnx()
    check_onnx(m.output(m.SequenceAt(m.SplitToSequence(m.input("x", X, shape=[rows, 3]), 1, keepdims=0), 1)))


def test_loop_with_a_condition_and_stacked_outputs():
    m = Onnx()
    x, trips = m.input("x", X), m.input("trips", np.int64(5))
    body, index, _ = loop_body(m)
    total = body.Add(body.input("total", X), body.Mul(x, body.Cast(index, to=TensorProto.FLOAT)))
    body.output(body.Less(index, 3), total, body.Neg(total))
    m.output(*m.Loop(trips, True, x, body=body, outputs=2))
    assert "while" in op_names(read_graph(m))
    check_onnx(m, [{"x": X, "trips": np.int64(count)} for count in (1, 2, 9)])


def collecting_loop(m, x, trips):
    body, index, go = loop_body(m)
    body.inputs.append(helper.make_tensor_sequence_value_info("rows", TensorProto.FLOAT, None))
    row = body.Mul(body.Gather(x, index), body.Cast(index, to=TensorProto.FLOAT))
    body.output(body.Identity(go), body.SequenceInsert("rows", row))
    return m.Loop(trips, True, m.SequenceEmpty(), body=body)


def test_a_sequence_built_in_a_counted_loop_dissolves():
    m = Onnx()
    rows = collecting_loop(m, m.input("x", noise(4, 3)), 4)
    m.output(m.ConcatFromSequence(rows, axis=1, new_axis=1), m.SequenceAt(rows, -2))
    assert "while" not in op_names(read_graph(m))
    check_onnx(m)


def test_a_sequence_that_a_loop_only_appends_to_may_have_any_length():
    m = Onnx()
    x = m.input("x", noise(4, 2, 3), shape=["T", 2, 3])
    rows = collecting_loop(m, x, m.SequenceLength(m.SplitToSequence(x)))
    m.output(m.ConcatFromSequence(rows, axis=-1), m.ConcatFromSequence(rows, axis=1, new_axis=1))
    m.output(m.Add(m.SequenceAt(rows, -1), m.SequenceAt(m.SplitToSequence(x, keepdims=0), 0)))
    check_onnx(m, [m.feeds, {"x": noise(1, 2, 3)}, {"x": noise(7, 2, 3)}])


def test_a_sequence_of_growing_tensors_needs_a_constant_trip_count():
    m = Onnx()
    x = m.input("x", noise(4), shape=["T"])
    body, index, go = loop_body(m)
    body.inputs.append(helper.make_tensor_sequence_value_info("rows", TensorProto.FLOAT, None))
    body.output(body.Identity(go), body.SequenceInsert("rows", body.Slice(x, body.Unsqueeze(index, [0]), [99])))
    m.output(m.ConcatFromSequence(m.Loop(m.Size(x), True, m.SequenceEmpty(), body=body), axis=0))
    assert_refused(m, "constant trip count")
    check_onnx(m, inputs={"x": (4,)})


def test_sequence_operators():
    m = Onnx()
    parts = m.SplitToSequence(m.input("x", noise(5, 2)), 2)
    parts = m.SequenceErase(m.SequenceInsert(parts, noise(4, 2), -1), 0)
    body = m.subgraph()
    body.output(body.Add(body.input("part", noise(2, 2), shape=["n", 2]), body.input("shift", noise(2))))
    body.outputs[0].type.tensor_type.elem_type = TensorProto.FLOAT
    rows = m.SplitToSequence("x", keepdims=0)
    m.output(m.ConcatFromSequence(m.SequenceMap(parts, noise(2), body=body), axis=0))
    check_onnx(
        m.output(m.SequenceAt(rows, m.input("position", np.int64(-2))), m.Mul("position", m.SequenceLength(parts)))
    )


def test_optionals_dissolve():
    m = Onnx()
    x = m.input("x", X)
    present = m.Optional(x)
    m.output(
        branches(m, m.OptionalHasElement(present), lambda g: g.Relu(g.OptionalGetElement(present)), lambda g: g.Neg(x))
    )
    assert op_names(read_graph(m)) == ["relu"]


def test_scan_along_other_axes_and_backwards():
    m = Onnx()
    body = m.subgraph()
    state = body.Add(body.Mul(body.input("state", noise(2)), 0.5), body.input("column", noise(2)))
    body.output(state, body.Tanh(state))
    options = {
        "scan_input_axes": [-1],
        "scan_input_directions": [1],
        "scan_output_axes": [1],
        "scan_output_directions": [1],
    }
    m.output(*m.Scan(noise(2), m.input("x", X, shape=[2, "T"]), body=body, num_scan_inputs=1, outputs=2, **options))
    check_onnx(m, [m.feeds, {"x": noise(2, 6)}])


def function(name, nodes, **options):
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("local", 1)]
    return helper.make_function("local", name, ["a"], ["b"], nodes, opsets, **options)


def passing_on(op, attribute, reference, source="a", **options):
    node = helper.make_node(op, [source], ["b"], **options)
    node.attribute.append(AttributeProto(name=attribute, ref_attr_name=reference, type=AttributeProto.FLOAT))
    return node


def test_functions_nest_and_pass_attributes():
    m = Onnx()
    x = m.input("x", X)
    model = m.output(m.Outer(x, domain="local", leak=0.5), m.Inner(x, domain="local")).model()
    inner = function(
        "Inner", [passing_on("LeakyRelu", "alpha", "slope")], attribute_protos=[helper.make_attribute("slope", 0.25)]
    )
    outer = function(
        "Outer",
        [helper.make_node("Neg", ["a"], ["n"]), passing_on("Inner", "slope", "leak", "n", domain="local")],
        attributes=["leak"],
    )
    model.functions.extend([inner, outer])
    check_onnx(model, m.feeds)


def test_a_recursive_function_is_refused():
    m = Onnx()
    model = m.output(m.Again(m.input("x", X), domain="local")).model()
    model.functions.append(function("Again", [helper.make_node("Again", ["a"], ["b"], domain="local")]))
    assert_refused(model, "recursive")


def test_functions_that_multiply_without_end_are_refused():
    depth = 30
    m = Onnx()
    model = m.output(m.node(f"F{depth}", m.input("x", X), domain="local")).model()
    model.functions.append(function("F0", [helper.make_node("Relu", ["a"], ["b"])]))
    for level in range(depth):
        calls = [helper.make_node(f"F{level}", [x], [y], domain="local") for x, y in ("an", "nb")]
        model.functions.append(function(f"F{level + 1}", calls))
    assert_refused(model, "more than 500000 nodes")
