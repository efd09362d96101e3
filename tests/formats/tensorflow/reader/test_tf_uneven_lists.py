"""Tensor lists and TensorArrays whose elements differ in shape."""

import numpy as np
import pytest
import tensorflow as tf
from formats.tensorflow.reader.graphs import build, check, ops_of, read, save
from support import noise

from nnferry import Error
from nnferry.samples.hints import switch_values

raw = tf.raw_ops
PHONES = ("mnn", "tflite")


def signed(*counts):
    """Each row has this many positive values."""
    return np.where(np.arange(4) < np.array(counts)[:, None], 1, -1).astype("f4") * (abs(noise(len(counts), 4)) + 1)


# Elements that grow, that shrink, that have one value, and that are empty.
FEEDS = [{"x": signed(*counts)} for counts in ((1, 2, 4), (4, 1, 0, 2), (0, 0), (0, 1, 1))]


def positives(row):
    return tf.boolean_mask(row, row > 0)


def filled(x, element, array):
    def body(i, array):
        return i + 1, array.write(i, element(i))

    return tf.while_loop(lambda i, _: i < tf.shape(x)[0], body, (0, array))[1]


def uneven_array(size=0, **options):
    return tf.TensorArray(tf.float32, size, infer_shape=False, clear_after_read=False, **options)


def written_in_loops(x):
    vectors = filled(x, lambda i: positives(x[i]), uneven_array(dynamic_size=True))
    squares = filled(x, lambda i: positives(x[i])[:, None] * x[i, : i + 1], uneven_array(tf.shape(x)[0]))
    return vectors.concat(), squares.read(0), squares.gather([1])


def written_in_branches(x):
    def body(i, array):
        return i + 1, tf.cond(x[i, 1] > 0, lambda: array.write(i, positives(x[i])), lambda: array.write(i, x[i, :1]))

    return tf.while_loop(lambda i, _: i < 2, body, (0, uneven_array(2)))[1].concat()


def written_in_place(x):
    pieces = uneven_array(2).split(x[0], tf.stack([tf.size(positives(x[0])), 4 - tf.size(positives(x[0]))]))
    return uneven_array(2).write(1, x[:1]).write(0, x * 2).concat(), pieces.read(1), pieces.concat()


@pytest.mark.parametrize(
    ("model", "old"), [(written_in_loops, True), (written_in_branches, False), (written_in_place, True)]
)
def test_uneven_arrays(tmp_path, model, old):
    check(tmp_path, model, FEEDS, old=old, targets=PHONES)


def test_pushing_popping_and_overwriting(tmp_path):
    def model(x):
        def body(i, pushed, last):
            last = raw.TensorListSetItem(input_handle=last, index=0, item=positives(x[i]))
            return i + 1, raw.TensorListPushBack(input_handle=pushed, tensor=positives(x[i])), last

        kind = {"element_shape": [-1], "element_dtype": tf.float32}
        start = 0, raw.EmptyTensorList(max_num_elements=-1, **kind), raw.TensorListReserve(num_elements=2, **kind)
        _, pushed, last = tf.while_loop(lambda i, *_: i < tf.shape(x)[0], body, start)
        rest, popped = raw.TensorListPopBack(input_handle=pushed, **kind)
        joined = raw.TensorListConcatV2(input_handle=rest, leading_dims=tf.zeros([0], tf.int64), **kind)
        return popped, *joined, raw.TensorListStack(input_handle=last, **kind)

    check(tmp_path, model, FEEDS, targets=PHONES)


@pytest.mark.parametrize("old", [False, True])
def test_a_list_that_is_only_stacked_keeps_no_sizes(tmp_path, old):
    def model(x):
        return tf.map_fn(lambda row: tf.boolean_mask(row, x[0] > 0), x)

    assert ops_of(read(check(tmp_path, model, FEEDS[:2], old=old, targets="tflite"))).count("scatter_nd") == 1


def test_elements_of_different_ranks_are_refused(tmp_path):
    path = save(build(lambda x: uneven_array(2).write(0, x).write(1, x[0]).read(0), FEEDS)[0], tmp_path)
    with pytest.raises(Error, match="elements differ in rank"):
        read(path)


def test_made_up_inputs_keep_an_image_pyramid_finite(tmp_path):
    def model(image, smallest, factor):
        def level(i, scale, levels):
            size = tf.cast(scale * [8.0, 8.0], tf.int32)
            return i + 1, scale * factor, levels.write(i, tf.reshape(tf.image.resize(image, size), [-1]))

        start = 0, 12 / smallest, uneven_array(dynamic_size=True)
        return tf.while_loop(lambda i, scale, _: scale > 0.2, level, start)[2].concat()

    feed = {"image": noise(1, 8, 8, 1), "smallest": np.float32(12), "factor": np.float32(0.5)}
    made_up = switch_values(read(save(build(model, feed)[0], tmp_path)), 0)
    assert made_up["smallest"] > 12 and 0 < made_up["factor"] < 1
