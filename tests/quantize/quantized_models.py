"""Small models to quantise, and ways to look inside the files."""

from pathlib import Path

import numpy as np
from support import Onnx, noise, run_file

import nnferry
from nnferry.formats.mnn.schema import SCHEMA as MNN_SCHEMA
from nnferry.wire.flat_reader import read_root


def conv(m, x, outputs, inputs, kernel=3, group=1, seed=0, **attributes):
    weight = noise(outputs, inputs // group, kernel, kernel, seed=seed) / np.float32(kernel * (inputs // group) ** 0.5)
    attributes.setdefault("pads", [kernel // 2] * 4)
    return m.Conv(x, weight, noise(outputs, seed=seed) / 5, group=group, **attributes)


def model_of(build, shape=(1, 64, 9, 9), declared=None):
    m = Onnx()
    y = build(m, m.input("x", noise(*shape), declared))
    return m.output(m.Identity(y, outputs=["y"]))


def small_cnn(m, x):
    x = m.Relu(conv(m, x, 64, 64, name="first"))
    y = conv(m, m.Clip(conv(m, x, 64, 64, group=64, name="depthwise"), 0.0, 6.0), 64, 64, 1, name="pointwise")
    x = m.MaxPool(m.Relu(m.Add(x, y)), kernel_shape=[3, 3], strides=[3, 3])
    return m.Gemm(m.Flatten(x), noise(48, 576) / 24, noise(48), transB=1, name="head")


def relative_error(got, want):
    assert got.shape == want.shape
    return float(np.linalg.norm(got.astype(float) - want) / np.linalg.norm(want.astype(float)))


def unfused_answer(source, feeds):
    """With its optimiser on, ONNX Runtime's int8 kernels saturate on processors without VNNI."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(source, options).run(["y"], feeds)[0]


class Converted:
    """A model, converted and run beside ONNX Runtime."""

    def __init__(self, model, folder, target, **options):
        self.model, self.source, self.path = model, model.save(folder / "source.onnx"), folder / f"model.{target}"
        if options.get("quantize") == "int8":
            options.setdefault("calibration", [model.feeds])
        self.report = nnferry.convert(self.source, self.path, **options)
        self.target = self.report.targets[0]
        self.cost, self.share = self.target.compression, self.target.bytes / self.report.bytes
        self.want = unfused_answer(self.source, model.feeds)

    def error(self):
        return relative_error(run_file(self.path, self.model.feeds, ["y"])["y"], self.want)

    def error_in_low_memory(self):
        import MNN

        manager = MNN.nn.create_runtime_manager(({"backend": 0, "precision": 1, "numThread": 1, "memory": 2},))
        net, x = (
            MNN.nn.load_module_from_file(str(self.path), ["x"], ["y"], runtime_manager=manager),
            self.model.feeds["x"],
        )
        (y,) = net.forward([MNN.expr.const(x, list(x.shape), MNN.expr.NCHW, MNN.expr.float)])
        return relative_error(np.array(y.read()), self.want)


def litert_operators(path):
    """Each operator's name, and the details of its input and output tensors, as LiteRT reads them."""
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(path))
    tensors = {tensor["index"]: tensor for tensor in interpreter.get_tensor_details()}
    for operator in interpreter._get_ops_details():
        for index in operator["inputs"]:
            if index >= 0 and tensors[index]["dtype"] in (np.int8, np.uint8, np.int32):
                tensors[index]["read"] = lambda index=index: interpreter.get_tensor(index)
    return [
        (op["op_name"], [tensors.get(index) for index in op["inputs"]], [tensors[index] for index in op["outputs"]])
        for op in interpreter._get_ops_details()
    ]


def mnn_convolutions(path):
    """Each convolution's table, and the descriptions of its input and output (None for a float tensor)."""
    net = read_root(MNN_SCHEMA, memoryview(Path(path).read_bytes()))
    described = {entry.index: entry.quantInfo for entry in net.extraTensorDescribe or []}
    return [
        (op.main, described.get(op.inputIndexes[0]), described.get(op.outputIndexes[0]))
        for op in net.oplists
        if op.main_type == "Convolution2D"
    ]
