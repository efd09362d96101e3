"""Lookup tables, with contents from each place that a model keeps them."""

import numpy as np
import pytest
import tensorflow as tf
from formats.tensorflow.reader.graphs import check, check_saved, read, v1
from support import noise

from nnferry import Error

lookup = tf.lookup
FAR_KEYS = [70_000_001, -5, 12, 2**31 - 1, 70_000_000, 900]
FEED = {"x": np.array([[12, 70_000_001, 3, -5], [2**31 - 1, 13, -(2**31), 70_000_000], [900, 0, 14, 11]], np.int64)}
SIGNATURE = [tf.TensorSpec([None, 4], tf.int64, "x")]


def static_table(keys, values, default=-1):
    return lookup.StaticHashTable(lookup.KeyValueTensorInitializer(tf.constant(keys, tf.int64), values), default)


def file_table(folder):
    (folder / "ids.txt").write_text("0.5,12\r\n-1.5,900\n8,3\n")
    columns = lookup.TextFileInitializer(str(folder / "ids.txt"), tf.int64, 1, tf.float32, 0, 2, ",")
    return lookup.StaticHashTable(columns, 9.0)


def export(folder, function, *tables):
    module = tf.Module()
    module.tables = tables
    concrete = tf.function(function, input_signature=SIGNATURE, autograph=False).get_concrete_function()
    tf.saved_model.save(module, str(folder / "model"), signatures=concrete)
    return folder / "model"


def test_tables_of_a_saved_model(tmp_path):
    near = static_table([14, 11, 12], [1, 2, 3])
    far = static_table(FAR_KEYS, noise(6), 0.5)
    vectors = lookup.experimental.MutableHashTable(tf.int64, tf.float32, [1.0, 2.0])
    vectors.insert(np.array(FAR_KEYS), noise(6, 2))
    buckets = lookup.experimental.DenseHashTable(
        tf.int64, tf.int64, -1, empty_key=0, deleted_key=1, initial_num_buckets=8
    )
    buckets.insert(np.array([3, 12, 13]), np.array([5, 6, 7]))
    buckets.erase(np.array([13]))
    tables = near, far, vectors, buckets, file_table(tmp_path)

    def model(x):
        defaults = tf.cast(x % 7, tf.float32)[..., None] * [1.0, -1.0]
        found = [table.lookup(x) for table in (near, far, tables[-1])]
        found += [vectors.lookup(x, defaults), buckets.lookup(tf.maximum(x[:, 0], 2)), buckets.size()]
        return {f"y{index}": y for index, y in enumerate(found)}

    path = export(tmp_path, model, *tables)
    (tmp_path / "ids.txt").unlink()
    check_saved(path, FEED, targets=("mnn", "tflite"))
    (path / "assets" / "ids.txt").write_text("0.5,12\nword\n")
    with pytest.raises(Error, match=r"ids\.txt is damaged"):
        read(path)
    (path / "assets" / "ids.txt").unlink()
    with pytest.raises(Error, match=r"ids\.txt is missing"):
        read(path)


def test_tables_of_tensorflow_1(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.int64, [None, 4], "x")
        outputs = {"y": file_table(tmp_path).lookup(x)}
        builder = v1.saved_model.Builder(str(tmp_path / "model"))
        builder.add_meta_graph_and_variables(
            session,
            ["serve"],
            {"serving_default": v1.saved_model.predict_signature_def({"x": x}, outputs)},
            v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS),
            main_op=v1.tables_initializer(),
        )
        builder.save()
    check_saved(tmp_path / "model", FEED, targets="mnn")
    check(tmp_path, lambda x: static_table(FAR_KEYS, tf.range(6)).lookup(x), FEED, targets="mnn")


def test_a_table_that_the_model_changes_is_refused(tmp_path):
    table = lookup.experimental.MutableHashTable(tf.int64, tf.int64, 0)

    def model(x):
        seen = table.lookup(x)
        table.insert(x, seen + 1)
        return tf.abs(tf.negative(seen, "after"))

    path = export(tmp_path, model, table)
    with pytest.raises(Error, match="a lookup table that the model changes"):
        read(path)
    assert [value.name for value in read(path, inputs={"after": (1, 4)}).inputs][-1] == "after"


def test_a_table_of_strings_is_refused_with_the_cut(tmp_path):
    table = lookup.StaticHashTable(lookup.KeyValueTensorInitializer(["12", "3"], [1, 2]), 0)
    path = export(tmp_path, lambda x: tf.tanh(-tf.exp(tf.gather(noise(3), table.lookup(tf.as_string(x))))), table)
    with pytest.raises(Error, match=r"(?s)type string.*--input \S*LookupTableFindV2:SHAPE"):
        read(path)
