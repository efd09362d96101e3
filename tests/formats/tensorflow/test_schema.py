import numpy as np
import pytest
import tensorflow as tf
from formats.protobuf_facts import assert_same_messages
from tensorflow.core.framework import variable_pb2
from tensorflow.core.protobuf import saved_model_pb2, tensor_bundle_pb2, trackable_object_graph_pb2

from nnferry.formats.protobuf_roots import binary_root, text_root
from nnferry.formats.tensorflow.schema import SCHEMA
from nnferry.wire.proto_read import parse_binary, unknown_fields
from nnferry.wire.proto_text import parse_text

ROOTS = [
    saved_model_pb2.SavedModel,
    tensor_bundle_pb2.BundleHeaderProto,
    tensor_bundle_pb2.BundleEntryProto,
    trackable_object_graph_pb2.TrackableObjectGraph,
    variable_pb2.VariableDef,
]


@pytest.mark.parametrize("official", ROOTS, ids=lambda root: root.DESCRIPTOR.name)
def test_tables_match_the_official_descriptors(official):
    assert_same_messages(SCHEMA[official.DESCRIPTOR.name].DESCRIPTOR, official.DESCRIPTOR)


def test_a_saved_model_reads_alike_from_binary_and_text(tmp_path):
    weights = np.arange(1024, dtype=np.float32)
    module = tf.Module()
    module.bias = tf.Variable(1.0)
    module.run = tf.function(lambda x: x * weights + module.bias, input_signature=[tf.TensorSpec([1024])])
    tf.saved_model.save(module, tmp_path, signatures=module.run)
    binary = (tmp_path / "saved_model.pb").read_bytes()
    text = str(saved_model_pb2.SavedModel.FromString(binary)).encode()
    assert binary_root(binary) == text_root(text) == "SavedModel"

    for document in (parse_binary(SCHEMA, "SavedModel", binary, "pb"), parse_text(SCHEMA, "SavedModel", text, "pbtxt")):
        assert unknown_fields(document.root) == []
        meta_graph = document.root.meta_graphs[0]
        assert list(meta_graph.signature_def["serving_default"].inputs) == ["x"]
        graph = meta_graph.graph_def
        nodes = [*graph.node, *(node for function in graph.library.function for node in function.node_def)]
        constants = [document.bulk(node.attr["value"].tensor, "tensor_content") for node in nodes if node.op == "Const"]
        assert weights.tobytes() in [constant.tobytes() for constant in constants]
