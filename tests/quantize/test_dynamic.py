"""Layers that quantise their inputs as they run: asked for, or found in the source. And tables that a layer shares."""

import numpy as np
import onnx
import pytest
from quantize.quantized_models import Converted, litert_operators, model_of, relative_error, small_cnn
from support import TARGETS, Onnx, noise, run_file

import nnferry


def two_layers(m, x):
    return m.MatMul(m.Relu(m.Add(m.MatMul(x, noise(64, 96) / 8), noise(96))), noise(96, 48) / 10)


def sequence_model():
    return model_of(two_layers, (1, 7, 64), [1, "T", 64])


def is_on_integers(path):
    if path.suffix == ".onnx":
        return "MatMulInteger" in {node.op_type for node in onnx.load(path).graph.node}
    if path.suffix == ".tflite":
        return all(name != "DEQUANTIZE" for name, *_ in litert_operators(path))
    return b"nnferry.memory" in path.read_bytes()


@pytest.mark.parametrize("target", TARGETS)
def test_dynamic_runs_on_integers_and_costs_what_it_says(tmp_path, target):
    model = sequence_model()
    done = Converted(model, tmp_path, target, quantize="dynamic", calibration=[model.feeds], verify=True)
    assert is_on_integers(done.path) and done.report.verified
    assert done.error() < 0.02
    assert done.error() == pytest.approx(done.cost.error, rel=0.3)
    assert nnferry.verify(done.source, done.path).verified


@pytest.mark.parametrize("target", TARGETS)
def test_convolutions_too(tmp_path, target):
    done = Converted(model_of(small_cnn), tmp_path, target, quantize="dynamic", verify=True)
    assert done.share < 0.3 and done.error() < 0.03 and done.report.verified


def test_an_older_runtime_is_given_floats_and_a_note(tmp_path):
    done = Converted(sequence_model(), tmp_path, "tflite", quantize="dynamic", oldest_runtime="2.14")
    assert not is_on_integers(done.path) and any("compute in float" in note for note in done.target.notes)


@pytest.fixture(params=[("QInt8", False), ("QInt8", True), ("QUInt8", False), ("QUInt8", True)], ids=str)
def quantized_source(request, tmp_path):
    from onnxruntime.quantization import QuantType, quantize_dynamic

    kind, per_channel = request.param
    options = {"weight_type": QuantType[kind], "per_channel": per_channel, "reduce_range": kind == "QInt8"}
    quantize_dynamic(sequence_model().save(tmp_path / "float.onnx"), tmp_path / "int8.onnx", **options)
    return tmp_path / "int8.onnx"


@pytest.mark.parametrize("target", TARGETS)
def test_a_dynamically_quantised_source_stays_so(quantized_source, tmp_path, target):
    feeds, path = sequence_model().feeds, tmp_path / f"o.{target}"
    report = nnferry.convert(quantized_source, path, verify=True)
    assert is_on_integers(path) and report.verified
    assert relative_error(run_file(path, feeds)["y"], run_file(quantized_source, feeds)["y"]) < 0.025


def test_weights_that_use_all_256_levels_are_right_without_xnnpack(tmp_path):
    from ai_edge_litert.interpreter import Interpreter, OpResolverType
    from onnxruntime.quantization import QuantType, quantize_dynamic

    m, source = model_of(two_layers, (1, 7, 64)), tmp_path / "m.onnx"
    quantize_dynamic(m.save(source), source, weight_type=QuantType.QUInt8, per_channel=True)
    (target,) = nnferry.convert(source, tmp_path / "m.tflite").targets
    assert is_on_integers(tmp_path / "m.tflite") and any("move up by one" in note for note in target.notes)
    net = Interpreter(target.path, experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)
    assert relative_error(net.get_signature_runner()(**m.feeds)["y"], run_file(source, m.feeds)["y"]) < 0.025


def test_without_approximation_its_rounding_is_spelled_out(quantized_source, tmp_path):
    feeds, path = sequence_model().feeds, tmp_path / "o.tflite"
    nnferry.convert(quantized_source, path, approximate=False)
    assert relative_error(run_file(path, feeds)["y"], run_file(quantized_source, feeds)["y"]) < 1e-3


@pytest.mark.parametrize("target", TARGETS)
def test_a_hybrid_tflite_source_stays_so(tmp_path, target):
    done = Converted(sequence_model(), tmp_path, "tflite", quantize="dynamic")
    assert nnferry.convert(done.path, tmp_path / f"again.{target}", verify=True).verified
    assert is_on_integers(tmp_path / f"again.{target}")


@pytest.mark.parametrize(
    ("target", "mode", "share"),
    [
        *((target, mode, share) for target in TARGETS for mode, share in ((None, 1.02), ("fp16", 0.52))),
        *((target, mode, 0.32) for target in ("tflite", "onnx") for mode in ("w8", "dynamic")),
    ],
)
@pytest.mark.parametrize("is_copied", [False, True])
def test_a_tied_table_is_stored_once(tmp_path, target, mode, share, is_copied):
    m, table = Onnx(), noise(2000, 256)
    name = m.constant(table)
    rows = m.Tanh(m.Gather(name, m.input("ids", np.array([[3, 1999, 7]]), [1, "T"])))
    m.output(m.MatMul(rows, table.T.copy() if is_copied else m.Transpose(name), outputs=["y"]))
    done = Converted(m, tmp_path, target, quantize=mode)
    assert done.target.bytes < share * table.nbytes
    assert done.error() < (0.03 if mode else 1e-5)


@pytest.mark.parametrize("mode", ["w8", "w4"])
def test_onnx_runtime_widens_weights_only_as_it_loads(tmp_path, mode):
    import onnxruntime

    done = Converted(model_of(small_cnn), tmp_path, "onnx", quantize=mode, mixed_precision=False)
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "loaded.onnx")
    onnxruntime.InferenceSession(done.path, options)
    kinds = [node.op_type for node in onnx.load(tmp_path / "loaded.onnx").graph.node]
    assert "Cast" not in kinds and "DequantizeLinear" not in kinds
    assert nnferry.convert(done.path, tmp_path / "again.onnx").targets[0].bytes < 1.05 * done.target.bytes


@pytest.mark.parametrize("mode", ["w8", "fp16"])
def test_widened_weights_never_pass_between_partitions_of_xnnpack(tmp_path, mode):
    from ai_edge_litert.interpreter import Interpreter

    def build(m, x):
        return m.MatMul(m.CumSum(m.MatMul(x, noise(64, 96)), 1), noise(96, 48))

    done = Converted(model_of(build, (1, 7, 64), [1, "T", 64]), tmp_path, "tflite", quantize=mode)
    net = Interpreter(str(done.path))
    net.allocate_tensors()
    shapes = {tensor["index"]: list(tensor["shape"]) for tensor in net.get_tensor_details()}
    partitions = [op for op in net._get_ops_details() if op["op_name"] == "DELEGATE"]
    assert [[shapes[index] for index in op["outputs"]] for op in partitions] == [[[1, 1, 96]], [[1, 1, 48]]]
