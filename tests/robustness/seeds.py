"""Small, operator-rich models in every source format, to be damaged. A framework is imported only for its own."""

import functools
import tempfile
from pathlib import Path

import numpy as np
from robustness.mutation import Sample
from support import Onnx, noise

import nnferry


@functools.cache
def seeds(format):
    with tempfile.TemporaryDirectory() as folder:
        return list(BUILDERS[format](Path(folder)))


def _sample(path, **inputs):
    return Sample({path.name: path.read_bytes()}, path.name, inputs)


def _onnx_models():
    m = Onnx()
    x = m.input("x", noise(1, 2, 6, 6), shape=["N", 2, 6, 6])
    y = m.Conv(x, noise(4, 1, 3, 3), noise(4), strides=[1, 1], pads=[1] * 4, dilations=[1, 1], group=2)
    y = m.PRelu(m.BatchNormalization(y, *noise(4, 4) ** 2, epsilon=0.01), noise(4, 1, 1))
    y = m.ConvTranspose(m.MaxPool(y, kernel_shape=[2, 2], strides=[2, 2]), noise(4, 4, 2, 2), strides=[2, 2])
    y = m.Resize(m.DepthToSpace(m.Pad(y, [0, 0, 1, 1] * 2), blocksize=2), None, [1.0, 1.0, 0.5, 0.5], mode="linear")
    yield m.output(m.Softmax(m.Flatten(m.AveragePool(y, kernel_shape=[3, 3])), axis=1), m.GlobalMaxPool(x))

    m = Onnx()
    x = m.LayerNormalization(m.Gather(noise(5, 4), m.input("ids", np.int32([[0, 4, 2]]))), noise(4), noise(4), axis=-1)
    q, k = m.Split(m.MatMul(x, noise(4, 4)), [2, 2], axis=2, outputs=2)
    y = m.Reshape(m.MatMul(q, m.Transpose(k, perm=[0, 2, 1])), m.Concat(m.Slice(m.Shape(q), [0], [1]), [-1], axis=0))
    y = m.Gemm(m.Clip(y, 0.0, 6.0), noise(4, 9), noise(4), transB=1, alpha=0.5)
    picked = m.Where(m.Less(y, 0.0), m.ReduceMean(y, [1]), m.Tile(m.Slice(y, [0], [4], [1], [2]), [1, 2]))
    yield m.output(*m.TopK(picked, [2], outputs=2), m.ArgMax(y, axis=1))

    m = Onnx()
    y = m.GRU(m.input("x", noise(3, 1, 2)), noise(1, 6, 2), noise(1, 6, 2), hidden_size=2)
    y = m.Squeeze(m.LSTM(m.Squeeze(y, [1]), noise(1, 4, 2), noise(1, 4, 1), hidden_size=1), [1])
    body, then, otherwise = m.subgraph(), m.subgraph(), m.subgraph()
    body.input("i", np.int64(0))
    body.output(body.Identity(body.input("go", True)), body.Tanh(body.Add(body.input("sum", noise(3, 1, 1)), y)))
    z = m.Loop(m.Squeeze(m.input("trips", np.int64([3]))), True, y, body=body)
    branches = {"then_branch": then.output(then.Neg(z)), "else_branch": otherwise.output(otherwise.Exp(y))}
    yield m.output(m.If(m.Greater(m.ReduceSum(y, keepdims=0), 0.0), **branches))

    m = Onnx()
    x = m.DequantizeLinear(m.QuantizeLinear(m.input("x", noise(1, 2, 4, 4)), 0.1, np.int8(1)), 0.1, np.int8(1))
    weight = m.DequantizeLinear((noise(3, 2, 1, 1) * 30).astype(np.int8), [0.1, 0.2, 0.3], np.int8([0] * 3), axis=0)
    yield m.output(m.DequantizeLinear(m.QuantizeLinear(m.Conv(x, weight), 0.2, np.int8(0)), 0.2, np.int8(0)))


def _onnx(folder):
    return [_sample(model.save(folder / "model.onnx")) for model in _onnx_models()]


def _converted(format, folder):
    for model in _onnx_models():
        nnferry.convert(model.save(folder / "model.onnx"), folder / f"model.{format}")
        yield _sample(folder / f"model.{format}")


def _tflite(folder):
    from formats.tflite.reader.test_lite_damage import models

    yield from _converted("tflite", folder)
    yield from (Sample({"model.tflite": model.to_bytes()}, "model.tflite") for model in models()[:8])


def _torch(forms, folder):
    import torch
    from formats.torch.reader.models import Function, randn, save
    from torch import nn

    def network(conv, norm, gru, x):
        y = nn.functional.max_pool2d(norm(conv(nn.functional.pad(x, [1, 1, 1, 1]))).relu_(), 2)
        y = nn.functional.interpolate(y, scale_factor=2.0, mode="bilinear").flatten(2).permute(0, 2, 1)
        first, second = gru(y[:, 1:7:2])[0].chunk(2, -1)
        scores = (first @ second.transpose(1, 2)).softmax(-1)
        return torch.cat([scores, first], 2).view(x.shape[0], -1).topk(2)[0], y.mean([1]).clamp(0, 6)

    torch.manual_seed(0)
    model, x = Function(network, nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.GRU(3, 2)).eval(), randn(2, 2, 4, 4)
    for form in forms:
        if form == "script":
            from robustness.scripted import Scripted

            yield _sample(save(Scripted().eval(), (x,), form, folder), x=(("N", 2, 4, 4), "float32"))
        else:
            yield _sample(save(model, (x,), form, folder), x=((2, 2, 4, 4), "float32"))


def _graph_defs():
    import tensorflow as tf
    from formats.tensorflow.reader.graphs import build

    def layers(x):
        y = tf.nn.bias_add(
            tf.nn.conv2d(tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]]), noise(3, 3, 2, 4), 1, "VALID"), noise(4)
        )
        y = tf.nn.depthwise_conv2d(tf.nn.max_pool2d(tf.nn.relu6(y), 2, 2, "SAME"), noise(2, 2, 4, 1), [1] * 4, "SAME")
        y = tf.reshape(tf.image.resize(y, [3, 3])[:, ::2, 1:], [tf.shape(x)[0], -1])
        first, second = tf.split(y @ noise(16, 4), 2, axis=1)
        return tf.math.top_k(tf.concat([first, tf.gather(second, [1], axis=1)], 1), 2), tf.reduce_mean(x, [1, 2])

    def control(x):
        def step(index, total, rows):
            return index + 1, tf.cond(total[0] > 0, lambda: total - x[index], lambda: -total), rows.write(index, total)

        start = (0, x[0], tf.TensorArray(tf.float32, 3))
        return tf.while_loop(lambda index, total, rows: index < 3, step, start)[2].stack()

    yield build(layers, [{"x": noise(size, 4, 4, 2)} for size in (1, 2)])[0]
    yield from (build(control, {"x": noise(3, 2)}, old=old)[0] for old in (False, True))


def _saved_model(folder):
    import tensorflow as tf

    model = tf.Module()
    model.weight, model.total = tf.Variable(noise(3, 2)), tf.Variable(noise(2))
    inner = tf.function(lambda x: tf.nn.relu(x @ model.weight), autograph=False)
    serve = tf.function(lambda x: {"y": inner(x) + model.total.assign_add([1.0, 2.0])}, autograph=False)
    tf.saved_model.save(model, folder, serve.get_concrete_function(tf.TensorSpec([None, 3], name="x")))
    paths = [folder / "saved_model.pb", *sorted((folder / "variables").iterdir())]
    yield Sample({path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}, "")


def _caffe(folder):
    from formats.caffe.reader.test_caffe import AGAINST_NUMPY, AGAINST_OPENCV, layer, save

    cases = [(text, blobs, None) for text, blobs, *_ in (AGAINST_OPENCV | AGAINST_NUMPY).values()]
    priors = "prior_box_param { min_size: 2 max_size: 3 aspect_ratio: 2 variance: 0.1 step: 2 }"
    detections = "detection_output_param { num_classes: 2 keep_top_k: 3 nms_param { top_k: 5 } code_type: CENTER_SIZE }"
    ssd = layer("PriorBox", priors, "x x", "priors") + layer("DetectionOutput", detections, "loc conf priors")
    cases.append((ssd, [], {"x": noise(1, 1, 2, 1), "loc": noise(1, 32), "conf": noise(1, 16)}))
    lstm = layer("LSTM", "recurrent_param { num_output: 2 }", "x go")
    cases.append((lstm, [noise(8, 3), noise(8), noise(8, 2)], {"x": noise(4, 2, 3), "go": noise(4, 2)}))
    for text, blobs, feeds in cases:
        save(folder, text, {"y": blobs}, feeds)
        yield Sample(
            {name: (folder / name).read_bytes() for name in ("net.prototxt", "net.caffemodel")}, "net.prototxt"
        )


def _checkpoints(folder):
    from language.checkpoints import save_checkpoint

    sizes = {"hidden_size": 32, "intermediate_size": 32, "head_dim": 8, "sliding_window": 8}
    yarn = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 4.0, "original_max_position_embeddings": 64}
    for family, tokenizer, settings in (("qwen2", "words", {"rope_parameters": yarn}), ("gemma3_text", "spaces", {})):
        save_checkpoint(folder / family, family, tokenizer, shard_size="50KB", **sizes, **settings)
        yield Sample({path.name: path.read_bytes() for path in sorted((folder / family).iterdir())}, "")


BUILDERS = {
    "onnx": _onnx,
    "torchscript": functools.partial(_torch, ["trace", "script"]),
    "pt2": functools.partial(_torch, ["export"]),
    "graphdef": lambda folder: (
        Sample({"m.pb": graph.SerializeToString(deterministic=True)}, "m.pb") for graph in _graph_defs()
    ),
    "pbtxt": lambda folder: (Sample({"m.pbtxt": str(graph).encode()}, "m.pbtxt") for graph in _graph_defs()),
    "savedmodel": _saved_model,
    "tflite": _tflite,
    "circle": functools.partial(_converted, "circle"),
    "caffe": _caffe,
    "mnn": functools.partial(_converted, "mnn"),
    "huggingface": _checkpoints,
}
