"""Subgraphs, resource variables, signatures, pins and cuts."""

import numpy as np
import pytest
from formats.tflite.reader.lite_models import Lite, check, litert, read, saved
from support import assert_close, load_file, noise, op_names

import nnferry
from nnferry.errors import Error, InvalidModelError, UnsupportedError
from nnferry.formats.tflite.reader import TFLITE
from nnferry.formats.tflite.reader.model import SourceModel

X, ZERO = noise(2, 3), np.int32(0)


def function(m, build, *examples):
    inner = m.subgraph()
    return inner.output(*build(inner, *map(inner.input, examples))).index


def test_if():
    m = Lite()
    sides = [function(m, lambda g, x, code=code: [g.op(code, x)], X) for code in ("EXP", "NEG")]
    options = ("If", {"then_subgraph_index": sides[0], "else_subgraph_index": sides[1]})
    m.output(m.op("IF", m.input([True], "flag"), m.input(X, "x"), options=options))
    check(m, [m.feeds, m.feeds | {"flag": np.array([False])}])


def test_while_keeps_what_it_hands_on_unchanged_constant():
    m, weight = Lite(), noise(3, 3) / 2

    def body(g, count, x, w):
        y = g.op("FULLY_CONNECTED", x, w, None, options=("FullyConnected", {}))
        return g.op("SUB", count, 1, out="INT32"), y, w

    condition = function(m, lambda g, count, *_: [g.op("GREATER", count, 0, out="BOOL")], ZERO, X, weight)
    options = ("While", {"cond_subgraph_index": condition, "body_subgraph_index": function(m, body, ZERO, X, weight)})
    out = [m.tensor([], "INT32"), m.tensor([2, 3]), m.tensor([3, 3])]
    m.output(m.op("WHILE", m.input(np.int32(3), "n"), m.input(X), weight, out=out, options=options)[1])
    check(m, [m.feeds, m.feeds | {"n": np.array(ZERO)}])
    assert next(node for node in read(m).all_nodes() if node.op == "linear").inputs[1].is_constant


def composite(m, index, x):
    options = ("StableHLOComposite", {"name": "odml.example", "decomposition_subgraph_index": index})
    return m.op("STABLEHLO_COMPOSITE", x, out=m.tensor([2, 3]), options=options)


def test_a_composite_is_its_decomposition():
    m = Lite()
    index = function(m, lambda g, x: [g.op("MUL", x, g.op("LOGISTIC", x))], X)
    m.output(composite(m, index, composite(m, index, m.input(X))))
    once = X / (1 + np.exp(-X))
    check(m, expected=[once / (1 + np.exp(-once))])


def test_recursion_and_exponential_expansion_are_refused():
    m = Lite()
    with pytest.raises(InvalidModelError, match="calls itself"):
        read(m.output(composite(m, 0, m.input(X))))
    m = Lite()
    index = function(m, lambda g, x: [x], X)
    for _ in range(30):
        index = function(m, lambda g, x, index=index: [composite(g, index, composite(g, index, x))], X)
    with pytest.raises(UnsupportedError, match="too many operators"):
        read(m.output(composite(m, index, m.input(X))))


def handle(g, name):
    return g.op("VAR_HANDLE", out="RESOURCE", options=("VarHandle", {"shared_name": name, "container": ""}))


def assign(g, name, value):
    g.op("ASSIGN_VARIABLE", handle(g, name), value, out=[])


def value_of(g, name):
    return g.op("READ_VARIABLE", handle(g, name), out=g.tensor([2, 3]))


def accumulator(is_conditional):
    """total += x * gain, where only the initialiser assigns gain."""
    m = Lite()
    start = m.subgraph()
    assign(start, "total", np.ones((2, 3), np.float32))
    assign(start, "gain", X)
    m.op("CALL_ONCE", out=[], options=("CallOnce", {"init_subgraph_index": start.index}))

    def update(g, x):
        assign(g, "total", g.op("ADD", value_of(g, "total"), g.op("MUL", x, value_of(g, "gain"))))
        return [g.op("NEG", x)]

    x = m.input(X, "x")
    if is_conditional:
        sides = {"then_subgraph_index": function(m, update, X)}
        sides["else_subgraph_index"] = function(m, lambda g, x: [g.op("ABS", x)], X)
        flag = m.op("GREATER", m.op("SUM", x, [0, 1], options=("Reducer", {})), 0.0, out="BOOL")
        m.op("IF", flag, x, options=("If", sides))
    else:
        update(m, x)
    return m.output(m.op("ADD", value_of(m, "total"), x, out=m.tensor([2, 3], name="y")))


@pytest.mark.parametrize("target", ["mnn", "tflite", "onnx"])
@pytest.mark.parametrize("is_conditional", [False, True])
def test_a_resource_variable_becomes_explicit_state(is_conditional, target, tmp_path):
    m = accumulator(is_conditional)
    with saved(m) as source:
        report = nnferry.convert(source, tmp_path / f"out.{target}")
    assert [x.name for x in report.inputs] == ["x", "total"]
    graph = read(m)
    assert "start it at 1.0" in graph.notes[0]
    (state,) = graph.states
    assert (state.input, state.output, state.start.load().tolist()) == ("total", "total_next", [[1] * 3] * 2)
    ours, theirs = load_file(tmp_path / f"out.{target}", ["x", "total"], ["y", "total_next"]), litert(m)
    total = np.ones((2, 3), np.float32)
    for x in (np.abs(X), -np.abs(X), np.abs(X) * 2):
        results = ours({"x": x, "total": total})
        assert_close(results, theirs({"x": x}))
        total = results["total_next"]


def two_signatures():
    m = Lite()
    other = m.output(m.op("EXP", m.input(X, "a:0"))).sign("grow").subgraph()
    other.output(other.op("NEG", other.input(X, "b:0"), out=other.tensor(name="negated:0"))).sign("flip")
    return m


def test_a_signature_chooses_the_subgraph_and_tensors_keep_their_names():
    m = two_signatures()
    check(m, {"b:0": X}, expected={"negated:0": -X}, signature="flip")
    assert "grow, flip" in read(m).notes[0]
    with pytest.raises(Error, match="did you mean flip"):
        read(m, signature="flop")
    with pytest.raises(Error, match="use its tensor's name, a:0"):
        read(m, inputs={"inputs_0": (2, 3)})


def test_a_signature_is_verified_on_litert(tmp_path):
    with saved(two_signatures()) as source:
        report = nnferry.convert(source, tmp_path / "out.onnx", signature="flip", verify=True)
    assert report.verified
    assert "LiteRT" in report.targets[0].verification.reference


def network():
    m, window = Lite(), {"stride_h": 2, "stride_w": 2, "fused_activation_function": "RELU6"}
    x = m.input(noise(1, 8, 8, 3), "x", shape_signature=[-1, -1, -1, 3])
    x = m.op(
        "CONV_2D", x, noise(4, 3, 3, 3), noise(4), out=m.tensor([1, 4, 4, 4], name="a"), options=("Conv2D", window)
    )
    y = m.op("DEPTHWISE_CONV_2D", x, noise(1, 3, 3, 8), noise(8), options=("DepthwiseConv2D", window))
    y = m.op("PRELU", m.op("RESIZE_BILINEAR", y, [4, 4]), noise(1, 1, 8), out=m.tensor(name="b"))
    z = m.op("MAX_POOL_2D", y, options=("Pool2D", {**window, "filter_height": 2, "filter_width": 2}))
    return m.output(m.op("CONCATENATION", z, m.op("LOGISTIC", z), options=("Concatenation", {"axis": 3})))


def test_dynamic_sizes_stay_dynamic_unless_pinned():
    m, other = network(), {"x": noise(2, 11, 6, 3)}
    check(m, [m.feeds, other])
    check(m, other, inputs={"x": (2, 11, 6, 3)})
    assert read(m, inputs={"x": (2, 11, 6, 3)}).outputs[0].shape == (2, 2, 2, 16)
    with pytest.raises(InvalidModelError, match="cannot take the given inputs"):
        read(m, inputs={"x": (1, 8, 8, 5)})


def classifier():
    m = network()
    flat = m.op("RESHAPE", m.outputs.pop(), [-1, 64])
    return m.output(m.op("FULLY_CONNECTED", flat, noise(5, 64), noise(5), options=("FullyConnected", {})))


def upsampler():
    m = Lite()
    x = m.input(noise(1, 8, 8, 3), "x", shape_signature=[-1, -1, -1, 3])
    x = m.op("CONV_2D", x, noise(4, 1, 1, 3), noise(4), options=("Conv2D", {"stride_h": 1, "stride_w": 1}))
    shape = m.op("SHAPE", x, out="INT32", options=("Shape", {"out_type": "INT32"}))
    operands = m.op("MUL", shape, [1, 2, 2, 1], out="INT32"), noise(4, 3, 3, 4), x, noise(4)
    return m.output(m.op("TRANSPOSE_CONV", *operands, options=("TransposeConv", {"stride_h": 2, "stride_w": 2})))


def test_a_transposed_convolution_of_dynamic_size():
    check(upsampler(), [{"x": noise(1, 8, 8, 3)}, {"x": noise(2, 3, 5, 3)}])


@pytest.mark.parametrize("build", [network, classifier, upsampler])
@pytest.mark.parametrize("inputs", [{}, {"x": (1, 8, 8, 3)}])
def test_tflite_to_tflite_adds_no_transposes(build, inputs, tmp_path):
    with saved(build()) as source:
        nnferry.convert(source, tmp_path / "out.tflite", inputs=inputs)
    codes = SourceModel(TFLITE.schema, memoryview((tmp_path / "out.tflite").read_bytes())).codes
    assert "CONV_2D" in codes
    assert "TRANSPOSE" not in codes


def test_nothing_outside_a_cut_has_to_be_supported():
    m = Lite()
    a = m.op("Mystery", m.input(X, "x"), out=m.tensor([2, 3], name="a"), custom=b"")
    m.output(m.op("FlexZeta", m.op("NEG", a, out=m.tensor(name="b")), custom=b""))
    with pytest.raises(UnsupportedError, match=r"(?s)Mystery.*FlexZeta \(a TensorFlow operator"):
        read(m)
    check(m, {"a": X}, expected={"b": -X}, inputs={"a": (2, 3)}, outputs=["b"])
    assert op_names(read(m, inputs={"a": (2, 3)}, outputs=["b"])) == ["neg"]


def test_missing_and_repeated_names_are_made_distinct():
    m = Lite()
    total = m.op("ADD", m.input(X, ""), m.input(X, "x"), out=m.tensor(name="x"))
    graph = read(m.output(total, total))
    assert [x.name for x in graph.inputs] + graph.output_names == ["input_0", "x", "x_0", "x_1"]


def test_groups_come_from_the_declared_shape_when_the_channels_are_computed():
    m = Lite()
    x = m.op("RESHAPE", m.input(noise(16)), m.input(np.int32([1, 2, 2, 4])), out=m.tensor([1, 2, 2, 4]))
    window = ("Conv2D", {"stride_h": 1, "stride_w": 1})
    check(m.output(m.op("CONV_2D", x, noise(4, 1, 1, 2), noise(4), options=window)), targets="numpy")
