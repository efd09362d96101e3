import io

import numpy as np
import onnx
from formats.protobuf_facts import assert_same_messages
from onnx import helper, numpy_helper

from nnferry.formats.onnx.schema import SCHEMA
from nnferry.wire.proto_read import parse_binary, unknown_fields
from nnferry.wire.proto_write import Payloads


def test_tables_match_the_official_descriptors():
    assert_same_messages(SCHEMA["ModelProto"].DESCRIPTOR, onnx.ModelProto.DESCRIPTOR)
    assert SCHEMA.enum("DataType") == dict(onnx.TensorProto.DataType.items())


class ArrayPayload:
    def __init__(self, array):
        self.array, self.nbytes = array, array.nbytes

    def write_to(self, file):
        file.write(self.array)


def test_a_model_with_weights_in_a_subgraph_is_read_and_written_back_unchanged():
    weights = np.arange(4096, dtype=np.float32)
    branch = helper.make_graph([], "branch", [], [], [numpy_helper.from_array(weights, "w")])
    graph = helper.make_graph([helper.make_node("If", ["c"], ["y"], then_branch=branch)], "main", [], [])
    data = helper.make_model(graph).SerializeToString()

    document = parse_binary(SCHEMA, "ModelProto", data, "model")
    tensor = document.root.graph.node[0].attribute[0].g.initializer[0]
    assert unknown_fields(document.root) == []
    np.testing.assert_array_equal(document.bulk(tensor, "raw_data").view(np.float32), weights)

    payloads, file = Payloads(), io.BytesIO()
    tensor.raw_data = payloads.placeholder(ArrayPayload(document.bulk(tensor, "raw_data")))
    payloads.serialize(document.root).write_to(file)
    assert file.getvalue() == data
