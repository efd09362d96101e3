"""The file's interface, weights and control flow."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from formats.onnx.writer.written import op_types, written
from support import Onnx, assert_close, build_graph, load_file, noise, write_graph

from nnferry.formats.onnx.writer import serialize
from nnferry.ir import constant
from nnferry.ops.control import branch, loop
from nnferry.ops.loops import scan
from nnferry.options import WriteOptions


def declared(infos):
    return {i.name: [d.dim_param or d.dim_value or None for d in i.type.tensor_type.shape.dim] for i in infos}


def test_names_order_and_dynamic_sizes_are_kept():
    def build(b, x, unused):
        y = b.exp(x)
        return y, b.concat(x, x, axis=0), y, x, constant([1, 2])

    model = written(build, (noise(2, 3), np.int8(1)), (noise(5, 3), np.int8(1)), shapes=[("batch", 3)])
    assert [*declared(model.graph.input).items()] == [("x0", ["batch", 3]), ("x1", [])]
    assert [*declared(model.graph.output).values()] == [["batch", 3], [None, 3], ["batch", 3], ["batch", 3], [2]]
    assert [(entry.domain, entry.version) for entry in model.opset_import] == [("", 21)]


def test_layers_are_single_operators():
    def build(b, x):
        window = {"strides": (2, 2), "dilations": (1, 1), "pads": "same_upper"}
        x = b.max_pool(b.conv(x, noise(4, 3, 3, 3), noise(4), **window), kernel=(3, 3), **window)
        x = b.resize(x, [2 * size for size in x.shape[2:]], axes=[2, 3], mode="linear", coordinates="half_pixel")
        x = b.layer_norm(x, noise(4, 1, 1), noise(4, 1, 1), axes=[2, 3], epsilon=1e-5)
        x = b.squeeze(b.reduce_mean(b.gelu(x), axes=[2, 3]), axes=[2, 3])
        return b.layer_norm(b.linear(x, noise(5, 4), noise(5)), noise(5), axes=[1], epsilon=1e-5)

    model = written(build, [noise(1, 3, 9, 12)], [noise(2, 3, 16, 7)], shapes=[("N", 3, "H", "W")], tolerance=1e-3)
    expected = "Conv MaxPool Resize InstanceNormalization Gelu GlobalAveragePool Reshape Gemm LayerNormalization"
    assert op_types(model) == expected.split()


def two_layers(b, x):
    shared = constant(noise(64, 64))
    return b.linear(b.relu(b.linear(x, shared, noise(64))), shared)


def save(path, **options):
    write_graph(build_graph(two_layers, {"x": noise(2, 64)}), path, WriteOptions(**options))
    return path


def test_the_bytes_are_the_same_each_time_and_weights_stay_shared(tmp_path):
    first = save(tmp_path / "a.onnx").read_bytes()
    assert first == save(tmp_path / "b.onnx").read_bytes()
    assert len(first) < 1.1 * 64 * 64 * 4


@pytest.mark.parametrize("asked", [True, False])
def test_external_weights(tmp_path, monkeypatch, asked):
    feeds = {"x": noise(2, 64)}
    want = load_file(save(tmp_path / "inline.onnx"), feeds)(feeds)
    if not asked:
        monkeypatch.setattr(serialize, "_PROTOBUF_LIMIT", 5000)
    path = save(tmp_path / "model.onnx", external_weights=asked)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["inline.onnx", "model.onnx", "model.onnx.data"]
    assert path.stat().st_size < 1000
    onnx.checker.check_model(path, full_check=True)
    assert_close(load_file(path, feeds)(feeds), want, 0)


def test_a_long_split_loads_with_external_weights(tmp_path):
    feeds = {"x": noise(300)}
    graph = build_graph(lambda b, x: b.emit("split", b.add(x, noise(300)), axis=0, sizes=[1, 2] * 100), feeds)
    write_graph(graph, tmp_path / "a.onnx", WriteOptions(external_weights=True))
    assert_close(load_file(tmp_path / "a.onnx", feeds)(feeds)["y199"], 2 * noise(300)[-2:])


def test_writing_imports_no_framework(tmp_path):
    m = Onnx()
    source = m.output(m.Relu(m.input("x", noise(2)))).save(tmp_path / "a.onnx")
    code = "import sys, nnferry; nnferry.convert(*sys.argv[1:]); assert not {'onnx', 'onnxruntime'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code, source, tmp_path / "b.onnx"], check=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_nested_control_flow_reads_outer_values_and_weights(dtype):
    weight = constant(noise(32, 32, dtype=dtype) / 6)

    def build(b, x, trips):
        def body(b, carried):
            count, y = carried
            results = branch(
                b,
                b.equal(b.mod(count, 2), 0),
                lambda b: [b.linear(y, weight), x],
                lambda b: [y, constant(np.ones((1, 32), dtype))],
            )
            count = b.add(count, 1)
            return b.less(count, trips), [count, b.add(results[0], b.reduce_max(results[1], axes=[0]))]

        return loop(b, b.less(0, trips), [0, x], body)

    cases = [(noise(rows, 32, dtype=dtype), trips) for rows, trips in ((2, 3), (1, 0))]
    model = written(build, *cases, shapes=[("N", 32)], tolerance=1e-4 if dtype == np.float32 else 1e-2)
    (body,) = (node.attribute[0].g for node in model.graph.node if node.op_type == "Loop")
    assert "If" in op_types(body)


def test_stacked_results_are_scan_outputs():
    def build(b, x, trips):
        return scan(b, trips, [x], lambda b, i, carried: (None, [b.sin(carried[0])], carried))[1]

    model = written(build, (noise(2, 3), 4), (noise(5, 3), 0), shapes=[("N", 3)])
    (body,) = (node.attribute[0].g for node in model.graph.node if node.op_type == "Loop")
    assert "Concat" not in op_types(body)


def test_random_operators_have_their_distributions(tmp_path):
    feeds = {"x": noise(200, 50)}
    graph = build_graph(
        lambda b, x: [b.random_uniform(list(x.shape), seed=1), b.random_normal(list(x.shape), seed=2)],
        feeds,
        {"x": ("N", 50)},
    )
    write_graph(graph, tmp_path / "a.onnx", WriteOptions())
    uniform, normal = load_file(tmp_path / "a.onnx", feeds)(feeds).values()
    assert uniform.shape == normal.shape == (200, 50)
    np.testing.assert_allclose([uniform.mean(), uniform.max(), normal.mean(), normal.std()], [0.5, 1, 0, 1], atol=0.04)


def test_boxes_and_deformed_convolutions():
    def build(b, boxes, scores, x, offset):
        window = {"strides": (1, 1), "dilations": (1, 1), "pads": (1, 1, 1, 1)}
        return b.nms(boxes, scores, 4, 0.3, 0.1), b.deform_conv(x, noise(2, 3, 3, 3), offset, **window)

    model = written(build, (noise(1, 20, 4), noise(1, 2, 20), noise(1, 3, 5, 5), noise(1, 18, 5, 5)))
    assert op_types(model) == ["NonMaxSuppression", "DeformConv"]
