"""OpenCV 4's dnn module, which stands in for Caffe."""

from __future__ import annotations

from collections.abc import Mapping

from nnferry.ir.types import Array
from nnferry.verification.runtimes import Request, Runner, Tensors


def load(request: Request) -> Runner:
    import cv2

    files = [str(path) for path in (request.path, request.weights) if path]

    def run(feeds: Mapping[str, Array]) -> Tensors:
        net = cv2.dnn.readNetFromCaffe(*files)
        outputs = list(request.outputs or net.getUnconnectedOutLayersNames())
        for name in request.inputs:
            net.setInput(feeds[name], name)
        return dict(zip(outputs, net.forward(outputs), strict=True))

    return run
