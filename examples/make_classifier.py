"""Write a small image classifier with seeded random weights and a dynamic batch size: make_classifier.py OUT.onnx"""

import sys
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper

rng = np.random.default_rng(0)
nodes, weights = [], []


def weight(*shape, low=-0.3, high=0.3):
    weights.append(numpy_helper.from_array(rng.uniform(low, high, shape).astype(np.float32), f"w{len(weights)}"))
    return weights[-1].name


def node(op, *inputs, output=None, **attributes):
    name = f"{op.lower()}{len(nodes)}"
    nodes.append(helper.make_node(op, inputs, [output or name], name, **attributes))
    return output or name


def block(x, inputs, outputs, stride=1):
    y = node("Conv", x, weight(outputs, inputs, 3, 3), pads=[1, 1, 1, 1], strides=[stride, stride])
    scale, variance = weight(outputs, low=0.5, high=1.5), weight(outputs, low=0.5, high=1.5)
    return node("Relu", node("BatchNormalization", y, scale, weight(outputs), weight(outputs), variance))


stem = block("image", 3, 16, stride=2)
pooled = node("MaxPool", stem, kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1])
features = node("Add", pooled, block(pooled, 16, 16))
vector = node("Flatten", node("GlobalAveragePool", features))
node("Gemm", vector, weight(10, 16), weight(10), transB=1, output="logits")

image = helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 3, 64, 64])
logits = helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", 10])
graph = helper.make_graph(nodes, "classifier", [image], [logits], weights)
model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
path = Path(sys.argv[1])
path.parent.mkdir(parents=True, exist_ok=True)
path.write_bytes(model.SerializeToString())
