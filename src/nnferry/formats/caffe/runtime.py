"""OpenCV 4's dnn module, which stands in for Caffe."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from nnferry.formats.caffe.reader.interface import Layer, Network
from nnferry.formats.caffe.reader.model import Files
from nnferry.formats.caffe.schema import SCHEMA
from nnferry.formats.runtime import Request, Runner
from nnferry.ir.types import Array, Tensors


def tensor_names(request: Request) -> list[str]:
    network = Network(Files.find(request.path, request.weights).description().root)
    return [name for name in network.names() if name not in network.inputs]


def load(request: Request) -> Runner:
    import cv2

    files = Files.find(request.path, request.weights)
    network = Network(files.description().root)
    outputs = request.outputs or network.outputs()
    layers, inputs = network.between(request.inputs, outputs)
    makers = {top: (layer.message.name, index) for layer in layers for index, top in enumerate(layer.message.top)}
    weights = [np.fromfile(files.caffemodel, np.uint8)] if files.caffemodel else []

    def run(feeds: Mapping[str, Array]) -> Tensors:
        net = cv2.dnn.readNetFromCaffe(_prototxt(layers, {name: feeds[name] for name in inputs}), *weights)
        net.enableFusion(False)  # a fused layer's own result would be lost
        net.enableWinograd(False)
        for name in inputs:
            net.setInput(feeds[name], name)
        results = net.forwardAndRetrieve([makers[name][0] for name in outputs])
        return {name: tops[makers[name][1]] for name, tops in zip(outputs, results, strict=True)}

    return run


def _prototxt(layers: Sequence[Layer], feeds: Mapping[str, Array]) -> Array:
    """Only the layers to run, written afresh: OpenCV cannot cut a graph, and rejects untidy text."""
    from google.protobuf import text_format

    net = SCHEMA["NetParameter"](input=list(feeds), input_shape=[{"dim": feed.shape} for feed in feeds.values()])
    for layer in layers:
        (net.layer if isinstance(layer.message.type, str) else net.layers).append(layer.message)
    return np.frombuffer(text_format.MessageToBytes(net), np.uint8)
