"""GraphDef files: encodings, inputs and outputs, cuts, and what is refused."""

import random
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from formats.tensorflow.reader.graphs import build, check, check_saved, read, save, v1
from formats.tensorflow.reader.test_tf_control import FEEDS, masked_recurrence, nested_conditions
from support import noise

from nnferry import Error
from nnferry.errors import InvalidModelError, UnsupportedError

IMAGE = {"x": noise(1, 5, 6, 3)}
KERNEL = noise(3, 3, 3, 2)


def node(name, op, *inputs, **attrs):
    listed = [f"attr {{ key: '{key}' value {{ {value} }} }}" for key, value in attrs.items()]
    return f"node {{ name: '{name}' op: '{op}' {' '.join([*(f'input: {i!r}' for i in inputs), *listed])} }}\n"


def shape(*sizes):
    return " ".join(f"dim {{ size: {size} }}" for size in sizes)


def const(name, dtype, sizes, values=""):
    tensor = f"tensor {{ dtype: {dtype} tensor_shape {{ {shape(*sizes)} }} {values} }}"
    return node(name, "Const", dtype=f"type: {dtype}", value=tensor)


def placeholder(*sizes):
    return node("x", "Placeholder", dtype="type: DT_FLOAT", shape=f"shape {{ {shape(*sizes)} }}")


def written(folder, *nodes):
    (folder / "model.pbtxt").write_text("".join(nodes))
    return folder / "model.pbtxt"


@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        ("DT_FLOAT", "float_val: [1, 2, 3, 4, 5, 6]"),
        ("DT_FLOAT", "float_val: 2.5"),
        ("DT_FLOAT", "float_val: [1, 2]"),
        ("DT_FLOAT", ""),
        ("DT_DOUBLE", "double_val: [1, -2]"),
        ("DT_HALF", "half_val: [15360, 49152]"),
        ("DT_BFLOAT16", "half_val: [16256, 49152]"),
        ("DT_INT8", "int_val: [-3, 4]"),
        ("DT_INT64", "int64_val: [-3, 4, 5]"),
        ("DT_BOOL", "bool_val: [true, false]"),
        ("DT_UINT8", r"tensor_content: '\001\002\003\004\005\377'"),
    ],
)
def test_constants_in_every_encoding(tmp_path, dtype, values):
    cast = node("c", "Cast", "k", SrcT=f"type: {dtype}", DstT="type: DT_FLOAT")
    path = written(
        tmp_path,
        placeholder(3),
        const("k", dtype, [2, 3], values),
        cast,
        node("y", "Add", "x", "c", T="type: DT_FLOAT"),
    )
    check_saved(path, {"x": noise(3)}, targets="numpy")


def test_stripped_attributes_take_their_defaults(tmp_path):
    with tf.Graph().as_default():
        x = v1.placeholder(tf.float32, IMAGE["x"].shape, "x")
        tf.argmax(tf.nn.lrn(tf.nn.leaky_relu(tf.nn.conv2d(x, KERNEL, 1, "SAME")))[0], 1, name="y")
        graph_def = v1.train.export_meta_graph(strip_default_attrs=True).graph_def
    assert "data_format" not in str(graph_def)
    check_saved(save(graph_def, tmp_path), IMAGE)


POOL = {"ksize": "list { i: [1, 2, 2, 1] }", "strides": "list { i: [1, 1, 1, 1] }", "padding": "s: 'SAME'"}


@pytest.mark.parametrize(
    ("nodes", "error", "message"),
    [
        ([node("y", "LeakyRelu", "x", alpha="i: 1")], InvalidModelError, r"y \(LeakyRelu\).*alpha must be a float"),
        ([node("y", "MaxPool", "x", **POOL | {"ksize": "list { f: 1 }"})], InvalidModelError, "ksize must be a list"),
        ([node("y", "MaxPool", "x", padding="s: 'SAME'")], InvalidModelError, "lacks the attribute ksize"),
        ([node("y", "MaxPool", "x", **POOL, data_format="s: 'NCHW_VECT_C'")], UnsupportedError, "NCHW_VECT_C.*at y"),
        ([node("y", "AvgPool", "x", **POOL | {"padding": "s: 'FULL'"})], UnsupportedError, "padding 'FULL'.*at y"),
        ([node("y", "Relu", "x", leak="f: 0.1")], UnsupportedError, "attribute leak"),
        ([node("y", "Relu", "x", "x")], InvalidModelError, "cannot take 2 input"),
        ([node("y", "Relu", "x:1")], InvalidModelError, "no tensor x:1"),
        ([node("y", "Relu", "gone")], InvalidModelError, "reads gone"),
        ([node("x", "Relu", "x")], InvalidModelError, "two nodes are named x"),
        ([node("a", "Add", "x", "b"), node("b", "Neg", "a"), node("y", "Neg", "b")], InvalidModelError, "cycle"),
        ([node("y", "PartitionedCall", "x", f="func { name: 'f' }")], InvalidModelError, "function f.*truncated"),
        ([node("y", "Neg", "x"), const("k", "DT_FLOAT", [1])], InvalidModelError, "truncated.*constant k"),
        (
            [const("k", "DT_FLOAT", [2], "tensor_content: 'abcd'"), node("y", "Add", "x", "k")],
            InvalidModelError,
            "8 bytes",
        ),
        ([const("k", "DT_FLOAT", [1], "float_val: [1, 2]"), node("y", "Add", "x", "k")], InvalidModelError, "lists 2"),
        ([const("k", "DT_FLOAT", [1 << 34, 1]), node("y", "Add", "x", "k")], InvalidModelError, "lists only 0"),
        (
            [node("v", "VariableV2", dtype="type: DT_FLOAT", shape="shape {}"), node("y", "Add", "x", "v")],
            UnsupportedError,
            "freeze the graph",
        ),
    ],
)
def test_faults_are_named(tmp_path, nodes, error, message):
    with pytest.raises(error, match=message):
        read(written(tmp_path, placeholder(1, 4, 4, 1), *nodes))


def test_a_function_that_calls_itself_is_refused(tmp_path):
    call = node("y", "f", "x")
    signature = "signature { name: 'f' input_arg { name: 'x' } output_arg { name: 'out' } }"
    body = call.replace("node", "node_def") + "ret { key: 'out' value: 'y:out:0' }"
    library = f"library {{ function {{ {signature} {body} }} }}"
    with pytest.raises(Error, match="calls itself"):
        read(written(tmp_path, placeholder(1), call, library))


def shapeless(folder, model):
    with tf.Graph().as_default() as graph:
        tf.identity(model(v1.placeholder(tf.float32, None, "x")), "y")
    return save(graph.as_graph_def(), folder)


def test_readers_decide_a_shapeless_input(tmp_path):
    path = shapeless(tmp_path, lambda x: tf.nn.conv2d((x - noise(3)) / 255, KERNEL, 1, "SAME"))
    assert [isinstance(size, int) and size for size in read(path).inputs[0].shape] == [False, False, False, 3]
    check_saved(path, [IMAGE, {"x": noise(2, 4, 9, 3)}])
    assert read(shapeless(tmp_path, lambda x: v1.matmul(x, noise(2, 7), transpose_b=True)), inputs={"x": (1, 7)})


def test_an_undecided_shape_must_be_given(tmp_path):
    path = shapeless(tmp_path, tf.tanh)
    with pytest.raises(Error, match="--input x:"):
        read(path)
    check_saved(path, IMAGE, inputs={"x": ("N", 5, 6, 3)})


def test_inputs_keep_the_file_order_and_outputs_the_users(tmp_path):
    path = check(tmp_path, lambda b, a: tf.nn.top_k(a - b, 2), {"b": noise(4), "a": noise(4, seed=1)})
    graph = read(path, outputs=["TopKV2:1", "sub:0"])
    assert ([value.name for value in graph.inputs], graph.output_names) == (["b", "a"], ["TopKV2:1", "sub"])
    with pytest.raises(Error, match="did you mean TopKV2"):
        read(path, outputs=["TopK2"])


@pytest.fixture
def with_edges(tmp_path):
    with tf.Graph().as_default() as graph:
        pixels = tf.io.decode_jpeg(tf.io.decode_base64(v1.placeholder(tf.string, [], "file")), 3, name="decoded")
        y = tf.nn.conv2d(tf.cast(pixels, tf.float32)[None] / 255, KERNEL, 1, "SAME")
        tf.strings.as_string(tf.nn.softmax(tf.reduce_mean(tf.nn.relu(y), [1, 2]), name="scores"), name="text")
    return save(graph.as_graph_def(), tmp_path)


def test_one_message_names_every_operator_and_the_cut(with_edges):
    with pytest.raises(UnsupportedError) as refusal:
        read(with_edges)
    for expected in ("DecodeBase64", "DecodeJpeg", "AsString", "with --input decoded:SHAPE --output scores,"):
        assert expected in str(refusal.value)


def test_the_suggested_cut_converts(with_edges):
    feed = {"decoded": np.uint8(abs(noise(5, 6, 3)) * 60)}
    check_saved(with_edges, feed, ["scores"], inputs={"decoded:0": (5, 6, 3)}, targets=("tflite", "onnx"))


def test_a_long_chain_needs_no_recursion(tmp_path):
    graph_def = build(tf.tanh, IMAGE)[0]
    for index in range(5000):
        graph_def.node.add(name=f"y{index + 1}", op="Neg", input=[f"y{index}"])
    assert len(list(read(save(graph_def, tmp_path)))) == 5001


def test_reading_does_not_import_tensorflow(tmp_path):
    path = save(build(tf.tanh, IMAGE)[0], tmp_path)
    script = "import sys, nnferry; nnferry.convert(*sys.argv[1:]); assert 'tensorflow' not in sys.modules"
    subprocess.run([sys.executable, "-c", script, path, tmp_path / "out.onnx"], check=True)


@pytest.mark.parametrize("old", [False, True])
def test_a_changed_graph_is_read_or_refused(tmp_path, old):
    original = build(lambda x, n: (masked_recurrence(x, n), nested_conditions(x, n)), FEEDS, old=old)[0]
    rng, refused = random.Random(0), 0
    for _ in range(40):
        graph_def = v1.GraphDef.FromString(original.SerializeToString())
        nodes = rng.choice([graph_def.node, *(function.node_def for function in graph_def.library.function)])
        changed, other = rng.choice(nodes), rng.choice(nodes)
        if changed.input and other.input and rng.random() < 0.6:
            changed.input[rng.randrange(len(changed.input))] = rng.choice(other.input)
        else:
            changed.op = other.op
        try:
            read(save(graph_def, tmp_path), outputs=["y0", "y1", "y2", "y3"])
        except Error:
            refused += 1
    assert 8 < refused < 40


@pytest.mark.parametrize("target", ["mnn", "tflite", "circle", "onnx", "ncnn"])
def test_an_input_that_gives_only_its_shape_stays(tmp_path, target):
    check(tmp_path, lambda x, y: [tf.raw_ops.Shape(input=x), y + 1], {"x": noise(2, 3), "y": noise(4)}, targets=target)
