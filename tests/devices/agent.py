"""Runs inside a device's Python, which has only NumPy and one runtime. Each line of input names a folder to run.

The folder holds `job.json`, the model and `feed0.npz`, `feed1.npz`... A forked child writes `result0.npz`... and its
messages to `log.txt`, so a crash costs one job and an emulated start-up is paid once.
"""

import json
import os
import re
import signal
import sys
import traceback
from pathlib import Path

import numpy as np

SECONDS = 300


def as_stored(array, dtype):
    if array.dtype == np.int64 and dtype == np.int32:
        array = array.clip(-(2**31), 2**31 - 1)
    return np.array(array, dtype, order="C")


def mnn_settings(job):
    return {"backend": 0, "numThread": 1, "precision": 2 if job["half"] else 1, "memory": 2 if job["low_memory"] else 0}


def mnn_module(path, job):
    import MNN

    expr, manager = MNN.expr, MNN.nn.create_runtime_manager((mnn_settings(job),))
    net = MNN.nn.load_module_from_file(path, job["inputs"], job["outputs"], runtime_manager=manager)

    def variable(array):
        kinds = {"f": (expr.float, np.float32), "B": (expr.uint8, np.uint8)}
        kind, dtype = kinds.get("f" if array.dtype.kind == "f" else array.dtype.char, (expr.int, np.int32))
        return expr.const(np.ascontiguousarray(as_stored(array, dtype)), list(array.shape), expr.NCHW, kind)

    def array(result):
        if 0 in result.shape:
            return np.zeros(result.shape, np.float32 if result.dtype == expr.float else np.int32)
        return np.array(result.read()).reshape(result.shape)

    def run(feed, manager=manager):  # the module does not keep its manager alive
        results = net.forward([variable(feed[name]) for name in job["inputs"]])
        assert len(results) == len(job["outputs"]), "the forward pass gave no outputs"
        return [array(result) for result in results]

    return run


def mnn_session(path, job):
    import MNN

    net = MNN.Interpreter(path)
    session = net.createSession(mnn_settings(job))
    plain = MNN.Tensor_DimensionType_Caffe
    types = [(MNN.Halide_Type_Float, np.float32), (MNN.Halide_Type_Int, np.int32), (MNN.Halide_Type_Uint8, np.uint8)]

    def array(name):
        result = net.getSessionOutput(session, name)
        if 0 in result.getShape():
            return np.zeros(result.getShape(), next(dtype for kind, dtype in types if kind == result.getDataType()))
        copy = MNN.Tensor(result, plain)
        result.copyToHostTensor(copy)
        return np.array(copy.getNumpyData()).reshape(result.getShape())

    def run(feed):
        slots = {name: net.getSessionInput(session, name) for name in job["inputs"]}
        for name, slot in slots.items():
            net.resizeTensor(slot, feed[name].shape)
        net.resizeSession(session)
        for name, slot in slots.items():
            kind, dtype = next(pair for pair in types if pair[0] == slot.getDataType())
            if feed[name].size:
                slot.copyFrom(MNN.Tensor(feed[name].shape, kind, as_stored(feed[name], dtype).ravel(), plain))
        assert net.runSession(session) == 0, "the session failed"
        return [array(name) for name in job["outputs"]]

    return run


def mnn_engine(path, job):
    from MNN.llm import create

    engine = create(f"{path}/config.json")
    engine.set_config({"thread_num": 1, "precision": "low" if job["half"] else "high"})
    engine.load()

    def run(feed):
        result = engine.forward(feed["ids"].tolist())
        return [np.array(result.read()).ravel()]

    return run


def interpreter(path, job):
    if job["python"] == "tflite-2.14":
        from tflite_runtime.interpreter import Interpreter
    else:
        from ai_edge_litert.interpreter import Interpreter
    net = Interpreter(model_path=path, num_threads=1)

    def run(feed):
        for slot in net.get_input_details():
            if tuple(slot["shape"]) != feed[slot["name"]].shape:
                net.resize_tensor_input(slot["index"], feed[slot["name"]].shape, strict=True)
        net.allocate_tensors()
        for slot in net.get_input_details():
            net.set_tensor(slot["index"], as_stored(feed[slot["name"]], slot["dtype"]))
        net.invoke()
        return [net.get_tensor(slot["index"]) for slot in net.get_output_details()]

    return run


def accelerator(path, job):
    from ai_edge_litert.compiled_model import CompiledModel
    from ai_edge_litert.interpreter import Interpreter
    from ai_edge_litert.options import GpuOptions, HardwareAccelerator, Options

    options = Options(HardwareAccelerator.GPU | HardwareAccelerator.CPU, gpu_options=GpuOptions(not job["half"]))
    net, described = CompiledModel.from_file(path, options=options), Interpreter(model_path=path)

    def run(feed):
        inputs, outputs = net.create_input_buffers(0), net.create_output_buffers(0)
        for buffer, slot in zip(inputs, described.get_input_details(), strict=True):
            buffer.write(as_stored(feed[slot["name"]], slot["dtype"]))
        net.run_by_index(0, inputs, outputs)
        pairs = zip(outputs, described.get_output_details(), strict=True)
        return [buffer.read(int(slot["shape"].prod()), slot["dtype"]).reshape(slot["shape"]) for buffer, slot in pairs]

    return run


def micro(path, job):
    from tflite_micro.python.tflite_micro.runtime import Interpreter

    net = Interpreter.from_file(path, arena_size=job["arena_bytes"])

    def run(feed):
        for position, array in enumerate(feed.values()):
            net.set_input(as_stored(array, net.get_input_details(position)["dtype"]), position)
        net.invoke()
        return [np.array(net.get_output(position)) for position in range(len(job["outputs"]))]

    return run


def extractor(path, job):
    """A release without batches takes one entry at a time, as its apps do."""
    import ncnn

    net = ncnn.Net()
    net.opt.num_threads = 1
    for option in ("fp16_packed", "fp16_storage", "fp16_arithmetic"):
        setattr(net.opt, f"use_{option}", job["half"])
    assert not net.load_param(path) and not net.load_model(path.removesuffix(".param") + ".bin")
    ends = re.findall(
        r"put\d+:(\w+)\[(.*?)\](?::batch=(\d))?\S* \d 1 (?:.*? )??(\S+)(?: -?\d+=|\n)", Path(path).read_text()
    )
    ends = {name: (dtype, bool(sizes), int(axis) if axis else None) for dtype, sizes, axis, name in ends}
    has_batches = not job["python"].startswith("ncnn-")

    def keywords(name):
        return {"batch_index": ends[name][2]} if has_batches and ends[name][2] is not None else {}

    def run_once(feed):
        with net.create_extractor() as extractor:
            for name, array in feed.items():
                data = np.atleast_1d(as_stored(array, np.int32 if array.dtype.kind == "i" else np.float32))
                extractor.input(name, ncnn.Mat(data, **keywords(name)).clone())
            results = {name: extractor.extract(name) for name in job["outputs"]}
        assert not any(status for status, _ in results.values()), "the forward pass failed"
        arrays = {
            name: np.array(mat.numpy(**keywords(name))).astype(ends[name][0]) for name, (_, mat) in results.items()
        }
        return {name: array if ends[name][1] else array.reshape(()) for name, array in arrays.items()}

    def run(feed):
        if has_batches:
            return list(run_once(feed).values())
        axes = {name: axis for name, (_, _, axis) in ends.items() if axis is not None}
        count = max((feed[name].shape[axes[name]] for name in feed if name in axes), default=1)
        entries = [
            run_once({name: x.take(index, axes[name], mode="clip") if name in axes else x for name, x in feed.items()})
            for index in range(count)
        ]
        return [
            np.stack([y[name] for y in entries], axes[name]) if name in axes else entries[0][name]
            for name in entries[0]
        ]

    return run


def run_job(folder):
    log = os.open(folder / "log.txt", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    os.dup2(log, 1)
    os.dup2(log, 2)
    signal.alarm(SECONDS)
    job = json.loads((folder / "job.json").read_text())
    run = globals()[job["api"]](job["model"], job)
    for index in range(job["feeds"]):
        with np.load(folder / f"feed{index}.npz") as stored:
            feed = {name: stored[f"arr_{position}"] for position, name in enumerate(job["inputs"])}
        np.savez(folder / f"result{index}.npz", *run(feed))


def serve():
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for module in sys.argv[1:]:
        __import__(module)
    for line in sys.stdin:
        if not (child := os.fork()):
            try:
                run_job(Path(line.strip()))
            except Exception:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), file=answers, flush=True)


if __name__ == "__main__":
    serve()
