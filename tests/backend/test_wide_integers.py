"""int64 on a runtime that has only int32: the range is proved, or a note names the node."""

import numpy as np
import pytest
from support import Onnx, check_onnx

import nnferry

TABLE = np.arange(1009, dtype=np.float32)


def notes(tmp_path, build, dtype=np.int32, target="mnn", **options):
    m = Onnx()
    m.output(build(m, m.Cast(m.input("ids", np.ones((1, 4), dtype)), to=7)))
    report = nnferry.convert(m.save(tmp_path / "m.onnx"), tmp_path / f"m.{target}", **options)
    return [note for note in report.targets[0].notes if "computes int64 in 32 bits" in note]


def hashed(m, ids):
    return m.Gather(TABLE, m.Mod(m.Mul(ids, 100003, name="grow"), 1009))


@pytest.mark.parametrize(
    "build",
    [
        hashed,
        lambda m, ids: m.Cast(m.Mul(ids, ids, name="grow"), to=1),
        lambda m, ids: m.Less(m.Transpose(m.Add(ids, 2_000_000_000, name="grow")), 5),
        lambda m, ids: m.Div(m.CumSum(ids, 1, name="grow"), 3),
    ],
)
def test_what_may_overflow_is_named(tmp_path, build):
    (note,) = notes(tmp_path, build)
    assert "grow" in note


def test_the_gpu_profile_says_so_too_but_a_runtime_with_int64_does_not(tmp_path):
    assert notes(tmp_path, hashed, target="tflite", profile="gpu") and not notes(tmp_path, hashed, target="tflite")


@pytest.mark.parametrize(
    ("build", "dtype"),
    [
        (hashed, np.uint8),
        (lambda m, ids: hashed(m, m.Mod(ids, 1009)), np.int32),
        (lambda m, ids: m.Gather(TABLE, m.Add(m.Mul(ids, 7), 1)), np.int32),
        (lambda m, ids: m.Cast(m.Add(ids, 1), to=1), np.int32),
    ],
)
def test_what_is_proved_to_fit_gets_no_note(tmp_path, build, dtype):
    assert not notes(tmp_path, build, dtype)


def test_a_product_that_overflows_on_the_way_to_a_small_result_is_right():
    m = Onnx()
    a, b = (m.Cast(m.input(name, np.int32([50000, 70000]) - step), to=7) for step, name in enumerate("ab"))
    check_onnx(m.output(m.Gather(TABLE, m.Sub(m.Mul(a, m.Add(b, 1)), m.Mul(a, a)))), targets="mnn")
