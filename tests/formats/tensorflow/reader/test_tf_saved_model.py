"""SavedModels of TensorFlow 1, TensorFlow 2 and Keras: signatures, checkpoints and state."""

import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from formats.tensorflow.reader.graphs import (
    TARGETS,
    build,
    check_saved,
    dataflow_control,
    freeze,
    ops_of,
    read,
    save,
    v1,
)
from google.protobuf import text_format
from support import assert_close, check_file, noise, run_file
from tensorflow.core.protobuf import saved_model_pb2

import nnferry
from nnferry import Error
from nnferry.wire.sstable import _unsnappy

X = {"x": noise(2, 3)}
SPEC = tf.TensorSpec([None, 3])


class Dense(tf.Module):
    def __init__(self):
        self.weight, self.bias = tf.Variable(noise(3, 700), name="weight"), tf.Variable(noise(700), name="bias")

    @tf.function(input_signature=[SPEC, SPEC], autograph=False)
    def both(self, x, another):
        hidden = tf.nn.relu(x @ self.weight, name="hidden")
        return {"z": hidden + self.bias, "a": another - x}

    @tf.function(input_signature=[SPEC], autograph=False)
    def labeled(self, x):
        return {"scores": x @ self.weight, "labels": tf.strings.as_string(x)}


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    model, folder = Dense(), tmp_path_factory.mktemp("dense")
    tf.saved_model.save(model, folder, {"serving_default": model.both, "labelled": model.labeled})
    return folder


def test_the_signature_gives_sorted_names(dense):
    graph = read(dense)
    assert ([value.name for value in graph.inputs], graph.output_names) == (["another", "x"], ["a", "z"])
    check_saved(dense, [{"x": noise(n, 3), "another": noise(n, 3, seed=1)} for n in (1, 4)])


def test_weights_are_views_of_the_checkpoint(dense):
    weight = next(node for node in read(dense) if node.op == "matmul").inputs[1].array()
    assert not weight.flags.owndata and not weight.flags.writeable


def test_another_signature_and_some_of_its_outputs(dense):
    check_saved(dense, X, ["scores"], signature="labelled")
    with pytest.raises(Error, match=r"(?s)AsString.*with --output scores,"):
        read(dense, signature="labelled")
    with pytest.raises(Error, match="did you mean labelled"):
        read(dense, signature="labeled")


def test_cutting_inside_a_call(dense):
    check_saved(dense, X, ["hidden"])
    check_saved(dense, {"hidden": noise(1, 700)}, ["z"], inputs={"hidden": (1, 700)})


def test_text_form(dense, tmp_path):
    folder = shutil.copytree(dense, tmp_path / "text")
    message = saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    (folder / "saved_model.pbtxt").write_text(text_format.MessageToString(message))
    (folder / "saved_model.pb").unlink()
    check_saved(folder, X, ["scores"], signature="labelled", targets=TARGETS[-1:])


@pytest.mark.parametrize("name", ["variables.index", "variables.data-00000-of-00001"])
@pytest.mark.parametrize("kept", [None, 0, 100])
def test_a_missing_or_short_variable_file_is_named(dense, tmp_path, name, kept):
    path = shutil.copytree(dense, tmp_path / "copy") / "variables" / name
    path.unlink() if kept is None else path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(Error, match=f"{name} is .*(missing|truncated)"):
        read(tmp_path / "copy")


def test_a_changed_index_fails_its_checksum(dense, tmp_path):
    path = shutil.copytree(dense, tmp_path / "copy") / "variables" / "variables.index"
    path.write_bytes(bytes([*(data := path.read_bytes())[:20], data[20] ^ 1, *data[21:]]))
    with pytest.raises(Error, match="checksum"):
        read(tmp_path / "copy")


def test_compressed_index_blocks():
    literal, near, far = b"\x08abc", bytes([1 | 3 << 2, 3]), bytes([2 | 1 << 2, 10, 0])
    assert _unsnappy(b"\x52" + literal + near + far + b"\xf0\x45" + b"z" * 70) == b"abcabcabcaab" + b"z" * 70


def save_old(folder, model):
    with tf.Graph().as_default(), dataflow_control(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 3])
        y = model(x)
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(folder), {"x": x}, {"y": y})
    return folder


@pytest.mark.parametrize("is_resource", [False, True])
def test_tensorflow_1_with_partitioned_variables(tmp_path, is_resource):
    def model(x):
        parts = v1.fixed_size_partitioner(3, axis=1)
        weight = v1.get_variable("weight", [3, 200], partitioner=parts, use_resource=is_resource)
        table = v1.get_variable("table", [5, 200], use_resource=is_resource)
        return x @ tf.convert_to_tensor(weight) + tf.gather(table, tf.argmax(x, 1))

    check_saved(save_old(tmp_path / "old", model), X)


def test_tensorflow_1_state(tmp_path):
    def model(x):
        total = v1.Variable(tf.ones([3]), name="total", use_resource=False)
        with tf.control_dependencies([v1.assign_add(total, x[0])]):
            return x * total.read_value() + total

    feed = X | {"total_in": noise(3)}
    (expected,) = check_saved(save_old(tmp_path / "old", model), feed)
    np.testing.assert_allclose(expected["total_out"], feed["total_in"] + X["x"][0])


class Streaming(tf.Module):
    def __init__(self):
        self.window = tf.Variable(tf.zeros([4, 3]), name="window")
        self.calls = tf.Variable(7, name="calls")
        self.gain = tf.Variable(noise(3), name="gain")

    @tf.function(input_signature=[tf.TensorSpec([2, 3])], autograph=False)
    def step(self, x):
        before = self.window.read_value()
        self.window.assign(tf.concat([before[2:], x * self.gain], 0))
        self.window[0, 1:].assign([5, 6])
        tf.cond(x[0, 0] > 0, lambda: self.calls.assign_add(1), lambda: self.calls.read_value())
        tf.while_loop(lambda i: i < 2, lambda i: (self.window.scatter_nd_add([[i]], x[:1]), (i + 1,))[1], (0,))
        return {"y": tf.reduce_sum(self.window - 2 * before, 0) * tf.cast(self.calls, tf.float32)}


def test_assigned_variables_become_inputs_and_outputs(tmp_path):
    model = Streaming()
    tf.saved_model.save(model, tmp_path / "saved", model.step)
    graph = read(tmp_path / "saved")
    assert [value.name for value in graph.inputs] == ["x", "calls_in", "window_in"]
    assert graph.output_names == ["y", "calls_out", "window_out"]
    assert ["saved value" in graph.notes[0], "zeros" in graph.notes[1]] == [True, True]
    assert [(state.input, state.output) for state in graph.states] == [
        ("calls_in", "calls_out"),
        ("window_in", "window_out"),
    ]
    assert graph.states[0].start.load() == model.calls.numpy()
    feeds, expected = [], []
    for x in (abs(X["x"]), -abs(X["x"])):
        feeds.append({"x": x, "calls_in": model.calls.numpy(), "window_in": model.window.numpy()})
        y = model.step(x)["y"].numpy()
        expected.append({"y": y, "calls_out": model.calls.numpy(), "window_out": model.window.numpy()})
    check_file(tmp_path / "saved", feeds, expected, TARGETS)
    assert_close(run_file(tmp_path / "saved", feeds[1]), expected[1])


def test_a_custom_operator(tmp_path):
    @nnferry.custom_operator("tensorflow", "LogMatrixDeterminant")
    def of_one_by_one_matrices(b, x):
        x = b.squeeze(x, axes=[-2, -1])
        return b.sign(x), b.log(b.abs(x))

    @nnferry.custom_operator("tensorflow", "FractionalMaxPool")
    def of_whole_ratios(b, x, *, pooling_ratio, overlapping=False, **seeds):
        assert (pooling_ratio, overlapping) == ((1, 2, 1, 1), False)
        return b.reduce_max(x, axes=[1])

    @tf.function(input_signature=[tf.TensorSpec([2, 3])], autograph=False)
    def model(x):
        sign, size = tf.linalg.slogdet(x[..., None, None])
        return tf.nn.fractional_max_pool((size + 2 * sign)[None, ..., None], [1.0, 2.0, 1.0, 1.0])[0]

    tf.saved_model.save(tf.Module(), tmp_path / "saved", model)
    check_saved(tmp_path / "saved", X)
    with pytest.raises(Error, match="several results inside a function"):
        read(save(build(model, X)[0], tmp_path))


def test_keras_recurrent_layers(tmp_path):
    keras.utils.set_random_seed(0)
    layers = keras.layers
    recurrent = [layers.Bidirectional(layers.LSTM(4, return_sequences=True)), layers.GRU(5, return_sequences=True)]
    model = keras.Sequential(
        [keras.Input((None,), dtype="int32", name="x"), layers.Embedding(9, 3), *recurrent, layers.SimpleRNN(2)]
    )
    model.export(tmp_path / "saved", verbose=False)
    check_saved(tmp_path / "saved", [{"x": np.int32([[1, 5, 2], [8, 0, 3]])}, {"x": np.int32([[4, 4, 7, 1, 6]])}])


@pytest.mark.filterwarnings("ignore:.*mask")  # about passing the mask on, which nothing here needs
def test_keras_masking(tmp_path):
    keras.utils.set_random_seed(0)
    embedding, layer = keras.layers.Embedding(9, 3), keras.layers.GRU(4)
    embedding.build()
    layer.build((None, 4, 3))
    feeds = [{"x": np.int32([[1, 5, 0, 0], [8, 0, 3, 2]])}, {"x": np.int32([[4, 4, 7, 0]])}]
    check_saved(save(freeze(lambda x: layer(embedding(x), mask=x > 0), feeds, lowered=True)[0], tmp_path), feeds)


def test_keras_image_layers(tmp_path):
    keras.utils.set_random_seed(0)
    layers = keras.layers
    x = keras.Input((None, None, 3), name="x")
    y = layers.BatchNormalization()(layers.Conv2D(4, 3, padding="same", dilation_rate=2, activation="gelu")(x))
    y = layers.Conv2DTranspose(4, 3, 2, padding="same")(layers.SeparableConv2D(4, 3, 2, activation="hard_swish")(y))
    y = layers.GroupNormalization(2)(layers.UpSampling2D()(layers.Dropout(0.5)(layers.PReLU(shared_axes=[1, 2])(y))))
    y = layers.LayerNormalization()(layers.Reshape((-1, 4))(layers.AveragePooling2D(3, padding="same")(y)))
    y = layers.GlobalMaxPooling1D()(layers.MultiHeadAttention(2, 3)(y, y, use_causal_mask=True))
    keras.Model(x, y).export(tmp_path / "saved", verbose=False)
    check_saved(tmp_path / "saved", [{"x": noise(1, 9, 8, 3)}, {"x": noise(2, 6, 11, 3)}])
    assert "space_to_batch" not in ops_of(read(tmp_path / "saved"))


def test_a_variable_that_is_computed_from_the_checkpoint(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [2, 3], "x")
        outputs = {"y": x * v1.get_variable("scale", initializer=noise(2, 3))}
        session.run(v1.global_variables_initializer())
        builder = v1.saved_model.Builder(str(tmp_path / "model"))
        signatures = {"serving_default": v1.saved_model.predict_signature_def({"x": x}, outputs)}
        builder.add_meta_graph_and_variables(session, ["serve"], signatures, saver=v1.train.Saver(reshape=True))
        builder.save()
    check_saved(tmp_path / "model", {"x": noise(2, 3, seed=1)}, targets="mnn")
