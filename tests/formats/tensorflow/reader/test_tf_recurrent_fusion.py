"""Loops that are recurrent layers become those layers, and loops that only look like them do not."""

import pytest
import tensorflow as tf
from formats.tensorflow.reader.graphs import check, ops_of, read
from support import noise

from nnferry.passes.optimize import optimize

FEEDS = [{"x": noise(5, 2, 3), "h": noise(2, 4)}, {"x": noise(3, 1, 3), "h": noise(1, 4)}]


def dense(x, width, seed):
    return x @ noise(x.shape[1], width, seed=seed) + noise(width, seed=seed)


def lstm(x, h, c):
    """As tf.nn.rnn_cell.BasicLSTMCell."""
    admit, candidate, keep, emit = tf.split(dense(tf.concat([x, h], 1), 16, 0), 4, 1)
    c = c * tf.sigmoid(keep + 1) + tf.sigmoid(admit) * tf.tanh(candidate)
    return tf.tanh(c) * tf.sigmoid(emit), c


def gru(x, h, c):
    """As tf.nn.rnn_cell.GRUCell."""
    reset, update = tf.split(tf.sigmoid(dense(tf.concat([x, h], 1), 8, 0)), 2, 1)
    return update * h + (1 - update) * tf.tanh(dense(tf.concat([x, reset * h], 1), 4, 1)), c


def late_gru(x, h, c):
    """As Keras's GRU, which resets after the product."""
    direct, late = tf.split(dense(x, 12, 0), 3, -1), dense(h, 12, 1)
    update, reset = tf.sigmoid(direct[0] + late[:, :4]), tf.sigmoid(direct[1] + late[:, 4:8])
    return update * h + (1 - update) * tf.tanh(direct[2] + reset * late[:, 8:]), c


def plain(x, h, c):
    return tf.tanh(dense(x, 4, 0) + dense(h, 4, 1)), c


def stacked(x, h, c):
    c = gru(x, c, c)[0]
    return plain(c, h, c)


def over_time(cell, first=0, spare=0, place=lambda time: time):
    def model(x, h):
        steps = tf.shape(x)[0]
        inputs = tf.TensorArray(tf.float32, steps).unstack(x)

        def body(time, outputs, h, c):
            h, c = cell(inputs.read(time), h, c)
            return time + 1, outputs.write(place(time), h), h, c

        start = first, tf.TensorArray(tf.float32, steps - first - spare), h, tf.zeros_like(h)
        _, outputs, h, c = tf.while_loop(lambda time, *_: time < steps - spare, body, start)
        return outputs.stack(), h, c

    return model


def optimized_ops(folder, model, old):
    graph = read(check(folder, model, FEEDS, old=old))
    optimize(graph)
    return [op for op in ops_of(graph) if op in ("while", "lstm", "gru", "rnn")]


@pytest.mark.parametrize(
    ("cell", "old", "layers"),
    [
        (lstm, True, ["lstm"]),
        (gru, True, ["gru"]),
        (late_gru, False, ["gru"]),
        (plain, False, ["rnn"]),
        (stacked, True, ["gru", "rnn"]),
    ],
)
def test_cells_become_layers(tmp_path, cell, old, layers):
    assert optimized_ops(tmp_path, over_time(cell), old) == layers


NEAR_MISSES = {
    "starts_late": over_time(lstm, first=1, place=lambda time: time - 1),
    "stops_early": over_time(lstm, spare=1),
    "swaps_outputs": over_time(gru, place=lambda time: tf.where(time < 2, 1 - time, time)),
    "swaps_states": over_time(lambda x, h, c: lstm(x, h, c)[::-1]),
    "scales_its_input": over_time(lambda x, h, c: plain(x * h[:, :1], h, c)),
    "sums_its_outputs": over_time(lambda x, h, c: (plain(x, h, c)[0], c + h)),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_other_loops_stay(tmp_path, name):
    assert optimized_ops(tmp_path, NEAR_MISSES[name], old=False) == ["while"]
