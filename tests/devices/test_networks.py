"""Whole models give ONNX Runtime's answer on every device."""

import itertools
import json
import os
import subprocess
import sys

import pytest
from devices.fleet import DEVICES, HALF_TOLERANCE, check_gpu_share, launcher
from devices.networks import NETWORKS
from support import assert_close, run_file
from verification.half_models import RESCALED

import nnferry

CASES = [*((network, None) for network in NETWORKS), ("image", "w8"), ("image", "int8"), ("text", "w8")]
QUANTIZED_TOLERANCE = 2 * HALF_TOLERANCE


def check(m, name, folder, tolerance, **options):
    device, source = DEVICES[name], m.save(folder / "source.onnx")
    (report,) = nnferry.convert(source, folder / f"m{device.suffix}", **options, **device.options).targets
    assert not device.is_ruled_out(report.notes)
    want = run_file(source, m.feeds)
    (got,), log = device.run(report.path, [m.feeds], want, report.arena_bytes)
    assert_close(got, want, tolerance)
    check_gpu_share(report.notes, log)


@pytest.mark.parametrize(("name", "case"), list(itertools.product(DEVICES, CASES)), ids=str)
def test_networks(name, case, tmp_path):
    network, mode = case
    m = NETWORKS[network]()
    tolerance = QUANTIZED_TOLERANCE if mode else HALF_TOLERANCE if DEVICES[name].half else 5e-3
    check(m, name, tmp_path, tolerance, quantize=mode, calibration=[m.feeds] if mode == "int8" else None)


@pytest.mark.parametrize(("name", "model"), list(itertools.product(["arm-fp16", "gpu-fp16"], RESCALED)))
def test_rescaled_models_are_right_in_half_precision(name, model, tmp_path):
    m = RESCALED[model]()
    check(m, name, tmp_path, HALF_TOLERANCE, verify=True, data=m.feeds)


@pytest.mark.parametrize("network", NETWORKS)
def test_the_gpu_profile_is_verified_on_the_accelerator(network, tmp_path):
    source = NETWORKS[network]().save(tmp_path / "source.onnx")
    driver = {key: value for key, value in launcher("gpu")["environment"].items() if key != "PYTHONPATH"}
    command = [
        sys.executable,
        "-m",
        "nnferry",
        "convert",
        source,
        "-o",
        tmp_path / "m.tflite",
        "--profile=gpu",
        "--json",
    ]
    (target,) = json.loads(subprocess.check_output(command, env=os.environ | driver))["targets"]
    assert (target["verification"]["status"], target["verification"]["runtime"]) == (
        "verified",
        "LiteRT's GPU accelerator",
    )
    assert any("the GPU runs all" in note for note in target["notes"])
