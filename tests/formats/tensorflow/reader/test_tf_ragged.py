"""Ragged and sparse tensors that stay inside the graph."""

import numpy as np
import pytest
import tensorflow as tf
from formats.tensorflow.reader.graphs import check_saved, freeze, save
from support import noise

FEEDS = [
    {"x": noise(len(lengths), 4), "lengths": np.array(lengths, np.int64)} for lengths in ([2, 0, 4], [1, 3], [0, 0])
]


def ragged(x, lengths):
    return tf.RaggedTensor.from_tensor(x, lengths)


def nested(x, lengths):
    return tf.RaggedTensor.from_row_lengths(ragged(x, lengths), tf.stack([1, 0, tf.size(lengths, tf.int64) - 1]))


def dense(x, lengths):
    rows = ragged(x, lengths)
    by_ids = tf.RaggedTensor.from_value_rowids(rows.values, rows.value_rowids(), rows.nrows())
    vectors = rows.with_values(rows.values[:, None] * [1.0, 2.0])
    return [
        by_ids.to_tensor(-1.0, shape=[4, 3]),
        vectors.to_tensor([7.0, 8.0], shape=tf.stack([-1, tf.shape(x)[0], 2])),
        nested(x, lengths).to_tensor(),
    ]


def gathered(x, lengths):
    ranges = tf.ragged.range(lengths, 0, -2), tf.ragged.range(x[:, 0], 2.0, 0.75)
    chosen = tf.gather(ragged(x, lengths), [[1, 0], [1, 1]]), tf.gather(nested(x, lengths), [2, 0])
    return [[*each.nested_row_splits, each.flat_values] for each in (*ranges, *chosen)]


def sparse(x, lengths):
    rows = ragged(x, lengths)
    ids = tf.cast(abs(rows) * 2, tf.int64)
    entries = ids.to_sparse()
    wide = tf.SparseTensor(entries.indices, entries.values, tf.shape(x, tf.int64))
    full, were_empty = tf.sparse.fill_empty_rows(wide, 9)
    return [
        tf.sparse.to_dense(nested(x, lengths).to_sparse()),
        tf.raw_ops.RaggedBincount(splits=ids.row_splits, values=ids.values, size=np.int64(3), weights=rows.values),
        tf.sparse.to_dense(tf.sparse.reshape(tf.sparse.transpose(entries), [1, -1])),
        tf.math.bincount(wide, minlength=3, maxlength=3, axis=-1, binary_output=True),
        [full.indices, full.values, were_empty],
    ]


def mapped(x, lengths):
    spec = tf.RaggedTensorSpec([None], ragged_rank=0)
    rows = tf.map_fn(lambda row: row[1:] * 2, ragged(x, lengths), fn_output_signature=spec)
    return rows.values, rows.row_splits


@pytest.mark.parametrize(
    ("model", "target"), [(dense, "mnn"), (gathered, "tflite"), (sparse, "tflite"), (mapped, "mnn")]
)
def test_ragged_inside(tmp_path, model, target):
    graph_def, outputs = freeze(model, FEEDS)
    check_saved(save(graph_def, tmp_path), FEEDS, outputs, target)
