"""MNN's Module API, on the CPU at full precision."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from nnferry.formats.mnn.metadata import wants_low_memory
from nnferry.formats.mnn.schema import SCHEMA
from nnferry.formats.runtime import OperatorTime, Request, Runner
from nnferry.ir.types import Array, Tensors
from nnferry.wire.flat_reader import read_root
from nnferry.wire.mapped import map_file

_INT32 = np.iinfo(np.int32)
_PROFILED_RUNS = 3  # the last counts
_LOW = 2
_WINOGRAD_LEVEL = 3  # the hint's number; level 0 means direct convolution


def load(request: Request) -> Runner:
    return _Module(request)


def tensor_names(request: Request) -> list[str]:
    net = read_root(SCHEMA, map_file(request.path))
    computed = [op for op in net.oplists if op.type not in ("Input", "Const") and op.outputIndexes is not None]
    names = net.tensorName
    return list(dict.fromkeys(names[index] for op in computed for index in op.outputIndexes))


def profile(request: Request, feeds: Tensors) -> list[OperatorTime]:
    """Only the Session API calls back, so a model that needs the Module API has none."""
    import MNN

    net = MNN.Interpreter(str(request.path))
    session = net.createSession(_settings(request))
    for name, slot in net.getSessionInputAll(session).items():
        net.resizeTensor(slot, feeds[name].shape)
    net.resizeSession(session)
    times: list[OperatorTime] = []
    starts: list[float] = []

    def before(tensors: Any, operator: Any) -> bool:
        starts.append(time.perf_counter())
        return True

    def after(tensors: Any, operator: Any) -> bool:
        times.append(OperatorTime(operator.getName(), operator.getType(), 1000 * (time.perf_counter() - starts[-1])))
        return True

    for _ in range(_PROFILED_RUNS):
        times.clear()
        _fill(net.getSessionInputAll(session), feeds)
        if net.runSessionWithCallBackInfo(session, before, after):
            return []
    return times


def _fill(slots: Mapping[str, Any], feeds: Tensors) -> None:
    import MNN

    types = ((MNN.Halide_Type_Float, np.float32), (MNN.Halide_Type_Uint8, np.uint8), (MNN.Halide_Type_Int, np.int32))
    for name, slot in slots.items():
        kind, dtype = next((pair for pair in types if pair[0] == slot.getDataType()), types[-1])
        slot.copyFrom(MNN.Tensor(feeds[name].shape, kind, feeds[name].astype(dtype).ravel(), slot.getDimensionType()))


def _settings(request: Request) -> dict[str, int]:
    settings = {"backend": 0, "precision": 1, "numThread": request.threads}
    return settings | ({"memory": _LOW} if wants_low_memory(read_root(SCHEMA, map_file(request.path))) else {})


def _detection_counts(request: Request) -> dict[str, str]:
    """For each result of a DetectionPostProcess, the one that counts its rows. The other rows are never written."""
    net = read_root(SCHEMA, map_file(request.path))
    results = [op.outputIndexes for op in net.oplists if op.type == "DetectionPostProcess"]
    return {net.tensorName[index]: net.tensorName[own[3]] for own in results if len(own) == 4 for index in own[:3]}


class _Module:
    def __init__(self, request: Request) -> None:
        import MNN

        expr = self._expr = MNN.expr
        self._storage_types = {expr.float: np.float32, expr.int: np.int32, expr.uint8: np.uint8}
        self._manager = MNN.nn.create_runtime_manager((_settings(request),))  # the module does not keep it alive
        if request.plain_kernels:
            self._manager.set_hint(_WINOGRAD_LEVEL, 0)
        self._inputs = list(request.inputs)
        self._counts = _detection_counts(request) if request.is_source else {}
        extra = {self._counts[name] for name in request.outputs if name in self._counts}.difference(request.outputs)
        wanted = [*request.outputs, *extra]
        self._net = MNN.nn.load_module_from_file(str(request.path), self._inputs, wanted, runtime_manager=self._manager)
        info = self._net.get_info()
        self._computed = wanted or list(info["outputNames"])
        self._outputs = request.outputs or self._computed
        self._declared = dict(zip(info["inputNames"], info["inputs"], strict=True))
        channels_last = any(slot.data_format == expr.NHWC for slot in self._declared.values())
        # A packed output stands for the layout of the model that was converted, but is read as NCHW.
        self._unpacked = expr.NHWC if channels_last and not request.is_source else expr.NCHW

    def __call__(self, feeds: Mapping[str, Array]) -> Tensors:
        results = self._net.forward([self._variable(name, feeds[name]) for name in self._inputs])
        if len(results) != len(self._computed):
            raise RuntimeError("the forward pass gave no outputs")
        arrays = {name: self._array(result) for name, result in zip(self._computed, results, strict=True)}
        for name, count in self._counts.items():
            if name in arrays and count in arrays:
                arrays[name][:, int(arrays[count].item()) :] = 0
        return {name: arrays[name] for name in self._outputs}

    def _variable(self, name: str, array: Array) -> Any:
        expr, slot = self._expr, self._declared[name]
        stored_as = slot.dtype if slot.dtype in self._storage_types else expr.int
        if array.dtype == np.int64:
            array = array.clip(_INT32.min, _INT32.max)
        data = np.ascontiguousarray(array, self._storage_types[stored_as])
        packed = slot.data_format == expr.NC4HW4
        variable = expr.const(data, list(array.shape), expr.NCHW if packed else slot.data_format, stored_as)
        if stored_as != slot.dtype:
            variable = expr.cast(variable, slot.dtype)
        return expr.convert(variable, expr.NC4HW4) if packed else variable

    def _array(self, variable: Any) -> Array:
        expr = self._expr
        if variable.data_format == expr.NC4HW4:
            variable = expr.convert(variable, self._unpacked)
        if variable.dtype not in self._storage_types:
            variable = expr.cast(variable, expr.int)
        if 0 in variable.shape:
            return np.zeros(variable.shape, self._storage_types[variable.dtype])
        return np.array(variable.read()).reshape(variable.shape)  # a copy: read() only borrows the memory
