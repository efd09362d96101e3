from support import noise, single_op

import nnferry


def test_quantizing_does_not_compute_a_huge_tensor_to_measure_its_error(tmp_path):
    model = single_op("Conv", noise(1, 16, 2, 2), constants=[noise(16, 16, 3, 3)], pads=[1, 1, 1, 2**29])
    report = nnferry.convert(model.save(tmp_path / "m.onnx"), tmp_path / "out.onnx", quantize="w8")
    assert "too large to compute" in str(report.as_dict())
