"""TensorFlow Lite Micro's interpreter, with its reference kernels."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from nnferry.formats.runtime import Request, Runner
from nnferry.formats.tflite.info import read_info
from nnferry.ir.types import Array, Tensors


def load(request: Request) -> Runner:
    from tflite_micro.python.tflite_micro.runtime import Interpreter

    info = read_info(request.path)
    net = Interpreter.from_file(str(request.path), arena_size=request.arena_bytes)

    def run(feeds: Mapping[str, Array]) -> Tensors:
        for position, name in enumerate(info.inputs):
            net.set_input(np.array(feeds[name], net.get_input_details(position)["dtype"], order="C"), position)
        net.invoke()
        return {name: np.array(net.get_output(position)) for position, name in enumerate(info.outputs)}

    return run
