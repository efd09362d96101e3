"""ncnn on the CPU, at full precision."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from nnferry.formats.ncnn.param import End, blob_name, read_ends, read_lines
from nnferry.formats.runtime import Request, Runner
from nnferry.ir import Array
from nnferry.ir.types import Tensors

_NO_BATCH = 233
_INT32 = np.iinfo(np.int32)
_HALF_OPTIONS = ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_packed", "bf16_storage")


def load(request: Request) -> Runner:
    return _Net(request)


def tensor_names(request: Request) -> list[str]:
    return [top for line in read_lines(request.path) if line.bottoms for top in line.tops]


class _Net:
    def __init__(self, request: Request) -> None:
        import ncnn

        self._ncnn = ncnn
        lines = read_lines(request.path)
        self._inputs, outputs = read_ends(lines, "input"), read_ends(lines, "output")
        self._ends = self._inputs | outputs
        self._outputs = request.outputs or tuple(outputs)
        self._net = net = ncnn.Net()
        net.opt.num_threads = request.threads
        net.opt.use_vulkan_compute = False
        net.opt.use_winograd_convolution = not request.plain_kernels
        net.opt.lightmode = all(blob_name(name) in outputs for name in self._outputs)  # it frees inner blobs
        for option in _HALF_OPTIONS:
            setattr(net.opt, f"use_{option}", False)
        if net.load_param(str(request.path)) or net.load_model(str(request.path.with_suffix(".bin"))):
            raise RuntimeError("ncnn cannot load it")

    def __call__(self, feeds: Mapping[str, Array]) -> Tensors:
        with self._net.create_extractor() as extractor:
            for name, array in feeds.items():
                extractor.input(blob_name(name), self._mat(array, self._inputs[blob_name(name)]))
            return {name: self._extract(extractor, blob_name(name)) for name in self._outputs}

    def _mat(self, array: Array, end: End) -> Any:
        if not array.size:
            raise RuntimeError("ncnn has no empty tensors")
        if end.dtype.startswith("int"):
            data = np.ascontiguousarray(array.astype(np.int64).clip(_INT32.min, _INT32.max), np.int32)
        else:
            data = np.ascontiguousarray(array, np.float32)
        return self._ncnn.Mat(data, batch_index=_NO_BATCH if end.batch_axis is None else end.batch_axis).clone()

    def _extract(self, extractor: Any, name: str) -> Array:
        status, mat = extractor.extract(name)
        if status or mat.empty():
            raise RuntimeError(f"ncnn cannot compute {name} (status {status})")
        if (end := self._ends.get(name)) is None:
            return np.array(mat.numpy(batch_index=0))
        array = np.array(mat.numpy(batch_index=_NO_BATCH if end.batch_axis is None else end.batch_axis))
        return (array if end.shape else array.reshape(())).astype(end.dtype)
