import cv2
import numpy as np

from nnferry.formats.caffe.schema import SCHEMA
from nnferry.wire.proto_read import parse_binary, unknown_fields
from nnferry.wire.proto_scan import field_header
from nnferry.wire.proto_text import parse_text

PROTOTXT = b"""
input: "x" input_shape { dim: [1, 600] }
layer { name: "fc" type: "InnerProduct" bottom: "x" top: "y" param { lr_mult: 1 }
        inner_product_param { num_output: 2 bias_term: false weight_filler { type: "xavier" } } }
"""


def test_opencv_finds_the_weights_where_the_tables_put_them():
    weights = np.arange(1200, dtype=np.float32).reshape(2, 600)
    net = parse_text(SCHEMA, "NetParameter", PROTOTXT, "prototxt").root
    net.layer[0].blobs.add(shape={"dim": weights.shape}, data=weights.ravel())
    caffemodel = net.SerializeToString()

    runtime = cv2.dnn.readNetFromCaffe(np.frombuffer(PROTOTXT, np.uint8), np.frombuffer(caffemodel, np.uint8))
    runtime.setInput(np.ones((1, 600), np.float32))
    np.testing.assert_array_equal(runtime.forward().ravel(), weights.sum(axis=1))

    document = parse_binary(SCHEMA, "NetWeights", caffemodel, "caffemodel")
    np.testing.assert_array_equal(document.bulk(document.root.layer[0].blobs[0], "data"), weights.ravel())


def test_a_fork_that_reuses_a_field_number_does_not_stop_the_weights_being_read():
    layer = SCHEMA["LayerWeights"](name="a").SerializeToString() + field_header(147, 1) + b"\xff"
    document = parse_binary(SCHEMA, "NetWeights", field_header(100, len(layer)) + layer, "caffemodel")
    assert document.root.layer[0].name == "a"


def test_old_layers_defaults_and_fork_fields():
    text = b"""layers { type: POOLING blobs_lr: 1 pooling_param { pool: AVE round_mode: FLOOR } }
    layer { type: "Yolo" yolo_param { classes: 3 } }"""
    net = parse_text(SCHEMA, "NetParameter", text, "prototxt", keep_unknown=True).root
    pooling = net.layers[0].pooling_param
    assert (net.layers[0].type, pooling.pool, pooling.round_mode, pooling.stride) == (17, 1, 1, 1)
    assert unknown_fields(net) == ["layer[0].yolo_param (line 2)"]
