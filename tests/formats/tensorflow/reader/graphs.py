"""Build TensorFlow models, and compare their conversions with TensorFlow's own answers."""

import os
from contextlib import contextmanager

import numpy as np
import support
import tensorflow as tf
from support import read_graph
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from nnferry.source import read_options

v1 = tf.compat.v1
TARGETS = tuple(os.environ.get("NNFERRY_TEST_TARGETS", ",".join(support.TARGETS)).split(","))


@contextmanager
def dataflow_control(enabled=True):
    """Build loops and conditionals as TensorFlow 1 did."""
    (v1.disable_control_flow_v2 if enabled else v1.enable_control_flow_v2)()
    try:
        yield
    finally:
        v1.enable_control_flow_v2()


def several(feeds):
    feeds = [feeds] if isinstance(feeds, dict) else feeds
    return [{name: np.asarray(value) for name, value in feed.items()} for feed in feeds]


def shared_shape(feeds, name):
    """Sizes that differ between the feeds are dynamic."""
    return [sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*(f[name].shape for f in feeds), strict=True)]


def build(function, feeds, *, old=False):
    """The GraphDef of `function(*inputs)`, and the names of its outputs."""
    feeds = several(feeds)
    with tf.Graph().as_default() as graph, dataflow_control(old):
        inputs = [v1.placeholder(value.dtype, shared_shape(feeds, name), name) for name, value in feeds[0].items()]
        results = [tf.identity(y, f"y{index}") for index, y in enumerate(tf.nest.flatten(function(*inputs)))]
    return graph.as_graph_def(), [y.op.name for y in results]


def freeze(function, feeds, *, lowered=False):
    """As `build`, through tf.function and TensorFlow 2's freezing, which by default lowers control flow."""
    feeds = several(feeds)
    specs = [tf.TensorSpec(shared_shape(feeds, name), value.dtype, name) for name, value in feeds[0].items()]
    concrete = tf.function(function, autograph=False).get_concrete_function(*specs)
    frozen = convert_variables_to_constants_v2(concrete, lower_control_flow=lowered)
    return frozen.graph.as_graph_def(), [y.op.name for y in frozen.outputs]


def save(graph_def, folder):
    (folder / "model.pb").write_bytes(graph_def.SerializeToString())
    return folder / "model.pb"


def check_saved(path, feeds, outputs=(), targets=TARGETS, **options):
    feeds = several(feeds)
    run = support.load_file(path, feeds[0], outputs, signature=options.get("signature"))
    expected = [run(feed) for feed in feeds]
    support.check_file(path, feeds, expected, targets, outputs=outputs or None, **options)
    return expected


def check(folder, function, feeds, *, old=False, **options):
    graph_def, outputs = build(function, feeds, old=old)
    check_saved(path := save(graph_def, folder), feeds, outputs, **options)
    return path


def read(path, **options):
    return read_graph(path, read_options(**options))


def ops_of(graph):
    return [node.op for node in graph.all_nodes()]
