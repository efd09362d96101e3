"""Control flow in each form that TensorFlow writes: functions, TensorFlow 1's dataflow, and functions lowered to it."""

import numpy as np
import pytest
import tensorflow as tf
from formats.tensorflow.reader.graphs import build, check, check_saved, freeze, ops_of, read, save
from support import noise
from tensorflow.python.framework import function as old_function

from nnferry import Error

FEEDS = [
    {"x": abs(noise(4, 2, 3)), "n": np.int32(3)},
    {"x": -abs(noise(6, 3, 3)), "n": np.int32(1)},
    {"x": noise(3, 1, 3), "n": np.int32(2)},
]
WEIGHT = noise(3, 3)


def is_positive(x):
    return x[0, 0, 0] > 0


def nested_conditions(x, n):
    def inner():
        return tf.cond(n > 2, lambda: (x + 1, x[:1]), lambda: (x * x, x[1:]))

    first, second = tf.cond(is_positive(x), inner, lambda: (-x, tf.ones([2, 2, 3])))
    return tf.cond(is_positive(x), lambda: first * 2, lambda: first + tf.reduce_sum(second)), second


def nested_loops(x, n):
    def outer(i, total):
        def inner(j, y):
            return j + 1, tf.cond(j % 2 > 0, lambda: tf.tanh(y @ WEIGHT), lambda: y + x[0])

        return i + 1, tf.while_loop(lambda j, _: j <= i, inner, (0, total))[1]

    return tf.while_loop(lambda i, _: i < n - 1, outer, (0, x[1]))[1]


def growing(x, n):
    shapes = (tf.TensorShape([]), tf.TensorShape([None, None, 3]))
    return tf.while_loop(lambda i, _: i < n, lambda i, y: (i + 1, tf.concat([y, y[-1:] * 2], 0)), (0, x), shapes)[1]


def growing_array(x, n):
    def body(i, array):
        return i + 1, array.write(i, x[i] @ WEIGHT)

    array = tf.while_loop(
        lambda i, _: i < n, body, (0, tf.TensorArray(tf.float32, 0, dynamic_size=True, clear_after_read=False))
    )[1]
    return array.stack(), array.size(), array.concat()


def array_in_branches(x, n):
    def body(i, array):
        return i + 1, tf.cond(i < n, lambda: array.write(i, x[i]), lambda: array.write(i, -x[0]))

    return tf.while_loop(lambda i, _: i < 3, body, (0, tf.TensorArray(tf.float32, 3)))[1].gather([2, 0])


def masked_recurrence(x, n):
    """As tf.nn.dynamic_rnn builds it with sequence lengths."""
    steps, lengths = tf.shape(x)[0], tf.range(tf.shape(x)[1]) + n
    inputs = tf.TensorArray(tf.float32, steps).unstack(x)

    def body(time, outputs, state):
        new = tf.tanh(tf.concat([inputs.read(time), state], 1) @ noise(8, 5))
        done = (time >= lengths)[:, None]
        return time + 1, outputs.write(time, tf.where(done, 0.0, new)), tf.where(done, state, new)

    start = (0, tf.TensorArray(tf.float32, steps), tf.zeros([tf.shape(x)[1], 5]))
    _, outputs, state = tf.while_loop(lambda time, *_: time < steps, body, start, maximum_iterations=steps)
    return outputs.stack(), state


def asserted(x, n):
    with tf.control_dependencies([tf.debugging.assert_positive(n, message="needs steps")]):
        return x * tf.cast(n, tf.float32)


MODELS = {
    "nested_conditions": nested_conditions,
    "nested_loops": nested_loops,
    "growing": growing,
    "growing_array": growing_array,
    "array_in_branches": array_in_branches,
    "masked_recurrence": masked_recurrence,
    "asserted": asserted,
    "map": lambda x, n: tf.map_fn(lambda row: tf.concat([row, row[:1] * tf.cast(n, tf.float32)], 0), x),
    "scan": lambda x, n: tf.scan(lambda total, row: total * tf.cast(n, tf.float32) + row, x, reverse=True),
    "case": lambda x, n: tf.switch_case(n - 1, [lambda: x + 1, lambda: x * x], default=lambda: -x),
}


@pytest.mark.parametrize("form", ["functions", "dataflow", "lowered"])
@pytest.mark.parametrize("name", MODELS)
def test_control_flow(tmp_path, name, form):
    if form == "lowered":
        graph_def, outputs = freeze(MODELS[name], FEEDS, lowered=True)
    else:
        graph_def, outputs = build(MODELS[name], FEEDS, old=form == "dataflow")
    check_saved(path := save(graph_def, tmp_path), FEEDS, outputs)
    assert read(path).output_names == outputs


def test_weights_stay_constant_inside_a_loop(tmp_path):
    def model(x, n):
        weight = tf.constant(WEIGHT)
        return tf.while_loop(lambda i, _: i < n, lambda i, y: (i + 1, y @ weight), (0, x[0]))[1]

    for old in (False, True):
        graph = read(save(build(model, FEEDS, old=old)[0], tmp_path))
        assert [node.inputs[1].is_constant for node in graph.all_nodes() if node.op == "matmul"] == [True]


@pytest.mark.parametrize("old", [False, True])
def test_a_map_over_one_image_needs_no_loop(tmp_path, old):
    path = check(tmp_path, lambda x: tf.map_fn(tf.tanh, x), {"x": noise(1, 4, 3)}, old=old)
    assert not {"while", "scatter_nd"} & set(ops_of(read(path)))


@pytest.mark.parametrize("old", [False, True])
def test_a_branch_that_is_never_taken_may_hold_anything(tmp_path, old):
    def model(x):
        training = tf.compat.v1.placeholder_with_default(False, [], "training")
        return tf.cond(training, lambda: tf.linalg.inv(x), lambda: x + 1)

    path = check(tmp_path, model, {"x": WEIGHT}, old=old)
    assert ops_of(read(path)) == ["add"]
    with pytest.raises(Error, match="MatrixInverse"):
        read(path, inputs={"training": ()})


def test_a_cut_at_a_predicate_decides_the_branch(tmp_path):
    def model(x):
        return tf.cond(tf.identity(x[0, 0] > 0, "flag"), lambda: x + 1, lambda: -x)

    path = save(build(model, {"x": WEIGHT}, old=True)[0], tmp_path)
    check_saved(path, [{"x": WEIGHT, "flag": flag} for flag in (True, False)], inputs={"flag": ()})


def test_calls_are_inlined_and_unused_results_ignored(tmp_path):
    @old_function.Defun(tf.float32)
    def swish(x):
        return x * tf.sigmoid(x), tf.nn.top_k(x, 2).indices

    @tf.function(autograph=False)
    def inner(x):
        return tf.split(x, 3, -1)[2], tf.strings.as_string(x)

    check(tmp_path, lambda x: [tf.function(lambda x: inner(x + 1)[0], autograph=False)(x), swish(x)], {"x": WEIGHT})


def test_a_tensor_inside_a_loop_is_no_output(tmp_path):
    path = save(build(nested_loops, FEEDS, old=True)[0], tmp_path)
    with pytest.raises(Error, match="inside a loop"):
        read(path, outputs=["while/add"])
