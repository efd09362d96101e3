"""Stored tensors: encodings, external data, and data that disagrees with its shape."""

import numpy as np
import onnx
import pytest
from formats.onnx.reader.onnx_checks import assert_refused, check_reference, read_graph
from onnx import TensorProto, helper, numpy_helper
from support import Onnx, check_file, noise, op_names

import nnferry

PLAIN = ["FLOAT", "DOUBLE", "FLOAT16", "BOOL", *(f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64))]
NARROW = {
    "BFLOAT16": 16,
    **dict.fromkeys(["FLOAT8E4M3FN", "FLOAT8E4M3FNUZ", "FLOAT8E5M2", "FLOAT8E5M2FNUZ", "FLOAT8E8M0"], 8),
    **dict.fromkeys(["FLOAT6E2M3", "FLOAT6E3M2"], 6),
    **dict.fromkeys(["FLOAT4E2M1", "INT4", "UINT4"], 4),
    **dict.fromkeys(["INT2", "UINT2"], 2),
}


def holding(tensor, to=None):
    m = Onnx(25)
    m.initializers.append(tensor)
    return m.output(tensor.name if to is None else m.Cast(tensor.name, to=to))


def stored(tensor, to=None):
    return read_graph(holding(tensor, to)).outputs[0].array()


@pytest.mark.parametrize("kind", PLAIN)
def test_plain_types_as_bytes_and_as_lists(kind):
    code = getattr(TensorProto, kind)
    array = np.int64([[0, 1, -2], [100, -1, 7]]).astype(helper.tensor_dtype_to_np_dtype(code))
    for tensor in (numpy_helper.from_array(array, "t"), helper.make_tensor("t", code, array.shape, array.ravel())):
        np.testing.assert_array_equal(stored(tensor), array, strict=True)


@pytest.mark.parametrize(("kind", "bits"), NARROW.items())
def test_every_code_of_each_narrow_type(kind, bits):
    code = getattr(TensorProto, kind)
    patterns = np.append(np.arange(1 << bits), 1).astype(np.uint16 if bits > 8 else np.uint8)
    array = patterns.view(helper.tensor_dtype_to_np_dtype(code))
    with np.errstate(invalid="ignore"):
        expected = array.astype(np.float32)
    np.testing.assert_array_equal(stored(numpy_helper.from_array(array, "t"), TensorProto.FLOAT), expected)
    finite = array[np.isfinite(expected)][:255]
    listed = helper.make_tensor("t", code, finite.shape, finite)
    np.testing.assert_array_equal(stored(listed, TensorProto.FLOAT), numpy_helper.to_array(listed).astype(np.float32))


def test_bfloat16_between_casts():
    m = Onnx()
    narrow = m.Cast(m.input("x", np.float32([[1.00390625, 1.01171875, -3.1e20, 0, 1e-20]])), to=TensorProto.BFLOAT16)
    wide = m.Cast(m.Transpose(narrow), to=TensorProto.FLOAT)
    check_reference(m.output(m.Mul(m.Sub(wide, m.Transpose("x")), np.float32([[1], [1], [1e-20], [1], [1e20]]))))


def test_half_precision_weights_stay_half():
    m = Onnx()
    m.output(m.MatMul(m.input("x", noise(1, 64)), m.Cast(noise(64, 64, dtype=np.float16), to=TensorProto.FLOAT)))
    assert op_names(read_graph(m)) == ["dequantize", "matmul"]


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_initializers(indices):
    model = Onnx().output("t").model()
    values, positions = numpy_helper.from_array(np.float32([4, 9]), "t"), numpy_helper.from_array(np.int64(indices))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, positions, [2, 3]))
    np.testing.assert_array_equal(read_graph(model).outputs[0].array(), [[0, 4, 0], [0, 0, 9]])
    model.graph.sparse_initializer[0].dims[0] = 1
    assert_refused(model, "outside its shape")


@pytest.mark.parametrize(
    ("shape", "message"),
    [([3], "needs 12 bytes, but 8"), ([-2], "no tensor can have"), ([2**40, 2**40], "no tensor can")],
)
def test_a_shape_must_agree_with_its_data(shape, message):
    tensor = TensorProto(name="weights", dims=shape, data_type=TensorProto.FLOAT, raw_data=bytes(8))
    assert_refused(holding(tensor), f"tensor weights: .*{message}")


class TestExternalData:
    X, WEIGHTS, BIAS = noise(2, 4), noise(4, 3), noise(3)

    @pytest.fixture
    def source(self, tmp_path):
        m = Onnx()
        m.output(m.Gemm(m.input("x", self.X), self.WEIGHTS, self.BIAS, outputs=["y"]))
        path = tmp_path / "model" / "net.onnx"
        (path.parent / "parts").mkdir(parents=True)
        onnx.save(m.model(), path, save_as_external_data=True, location="parts/net.data", size_threshold=0)
        return path

    def refer_to(self, source, location):
        model = onnx.load(source, load_external_data=False)
        for tensor in model.graph.initializer:
            next(entry for entry in tensor.external_data if entry.key == "location").value = location
        source.write_bytes(model.SerializeToString())

    def test_is_read(self, source):
        check_file(source, {"x": self.X}, {"y": self.X @ self.WEIGHTS + self.BIAS})

    @pytest.mark.parametrize("way", ["dots", "absolute", "link", "linked folder"])
    def test_cannot_leave_the_folder(self, source, tmp_path, way):
        outside = (source.parent / "parts/net.data").rename(tmp_path / "net.data")
        (source.parent / "link").symlink_to(outside)
        (source.parent / "up").symlink_to(tmp_path)
        locations = {"dots": "../net.data", "absolute": str(outside), "link": "link", "linked folder": "up/net.data"}
        self.refer_to(source, locations[way])
        with pytest.raises(nnferry.Error, match="outside the model's folder"):
            nnferry.convert(source, tmp_path / "out.onnx")

    @pytest.mark.parametrize("pins", [None, {"x": (5, 4)}])  # with a pin, ONNX Runtime gets the model as bytes
    def test_may_be_a_link_into_the_hubs_cache_but_not_out_of_it(self, source, tmp_path, pins):
        (blobs := tmp_path / "blobs").mkdir()
        for path, blob in ((source, "aa"), (data := source.parent / "parts/net.data", "bb")):
            path.symlink_to(path.rename(blobs / blob))
        report = nnferry.convert(source, tmp_path / "out.mnn", inputs=pins, verify=True)
        assert report.verified and report.targets[0].verification.reference == "ONNX Runtime"
        data.unlink()
        data.symlink_to((blobs / "bb").rename(tmp_path / "elsewhere"))
        with pytest.raises(nnferry.Error, match="outside the model's folder"):
            nnferry.convert(source, tmp_path / "out.mnn")

    def test_missing_or_short(self, source, tmp_path):
        data = source.parent / "parts/net.data"
        data.write_bytes(data.read_bytes()[:-1])
        with pytest.raises(nnferry.Error, match="which has only"):
            nnferry.convert(source, tmp_path / "out.onnx")
        data.unlink()
        with pytest.raises(nnferry.Error, match=r"net\.data cannot be opened"):
            nnferry.convert(source, tmp_path / "out.onnx")
