"""`nnferry.convert`: its report, its options, and that a failure leaves everything as it was."""

import errno
import gc
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest
from support import ALL_SUFFIXES, TARGETS, Onnx, assert_close, build_graph, noise, op_names, run_file, single_op

import nnferry
from nnferry import pipeline
from nnferry.formats import format_named
from nnferry.passes.io_layout import ChannelsLast

EARLIER = b"an earlier output"


def convolution():
    m = Onnx()
    y = m.Relu(m.Conv(m.input("x", noise(1, 3, 6, 7), ["N", 3, 6, 7]), noise(64, 3, 3, 3)), outputs=["y"])
    return m.output(y, m.Flatten(y, outputs=["flat"]))


@pytest.fixture
def source(tmp_path):
    return convolution().save(tmp_path / "source.onnx")


def contents(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()}


def replace_write(monkeypatch, format, afterwards):
    writer, write = format_named(format).writer, format_named(format).writer.write
    monkeypatch.setattr(writer, "write", lambda graph, path, options: afterwards(write(graph, path, options), path))


def test_the_report_describes_the_source_and_each_target(source, tmp_path):
    paths = [tmp_path / f"out.{target}" for target in TARGETS]
    report = nnferry.convert(str(source), paths)
    assert (report.format, report.ops, report.bytes) == ("onnx", 3, source.stat().st_size)
    assert [(item.name, item.dtype, item.shape) for item in report.inputs] == [("x", "float32", ("N", 3, 6, 7))]
    assert [(item.name, item.shape) for item in report.outputs] == [("y", ("N", 64, 4, 5)), ("flat", ("N", 1280))]
    assert [(item.path, item.bytes) for item in report.targets] == [(str(p), p.stat().st_size) for p in paths]
    assert json.loads(json.dumps(report.as_dict()))["verified"] is False
    assert set(contents(tmp_path)) == {source.name, *(path.name for path in paths)}
    assert gc.isenabled()


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(OSError(errno.ENOSPC, "No space left on device"), nnferry.Error), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_failure_while_writing_changes_no_target(source, tmp_path, monkeypatch, failure, raised):
    def fail(ops, path):
        raise failure

    (tmp_path / "a.onnx").write_bytes(EARLIER)
    before = contents(tmp_path)
    replace_write(monkeypatch, "mnn", fail)
    with pytest.raises(raised) as caught:
        nnferry.convert(source, [tmp_path / "a.onnx", tmp_path / "b.mnn"], external_weights=True)
    assert contents(tmp_path) == before and gc.isenabled()
    assert raised is KeyboardInterrupt or f"cannot write {tmp_path}/b.mnn: No space left" in str(caught.value)


def test_a_file_that_fails_verification_is_not_published(tmp_path, monkeypatch):
    source = single_op("Sin", noise(5), outputs=["y"]).save(tmp_path / "source.onnx")
    (tmp_path / "out.onnx").write_bytes(EARLIER)
    before = contents(tmp_path)
    replace_write(monkeypatch, "onnx", lambda ops, path: single_op("Cos", noise(5), outputs=["y"]).save(path) and ops)
    with pytest.raises(nnferry.VerificationError, match=r"(?s)out\.onnx failed .*output y.*nothing was written"):
        nnferry.convert(source, tmp_path / "out.onnx", verify=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("source.onnx", "it is the source"),
        ("link.onnx", "it is the source"),
        ("missing/out.mnn", "there is no folder"),
        ("folder.mnn", "it is a folder"),
        ("out.bin", "must end in .mnn"),
        ("n" * 300 + ".mnn", "too long"),
    ],
    ids=lambda text: text[:20],
)
def test_an_impossible_target_is_refused(source, tmp_path, target, message):
    (tmp_path / "link.onnx").symlink_to(source)
    (tmp_path / "folder.mnn").mkdir()
    before = contents(tmp_path)
    with pytest.raises(nnferry.Error, match=message):
        nnferry.convert(source, tmp_path / target)
    assert contents(tmp_path) == before


def test_an_unwritable_folder_is_refused(source, tmp_path, monkeypatch):
    def deny(*arguments):
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr(os, "mkdir", deny)  # permissions would not stop the root user
    with pytest.raises(nnferry.Error, match=r"cannot write .*out\.mnn: Permission denied"):
        nnferry.convert(source, tmp_path / "out.mnn")


@pytest.mark.parametrize(("target", "side"), [("out.mnn", "out.mnn.weight"), ("out.onnx", "out.onnx.data")])
def test_side_files_arrive_with_the_model_and_go_when_stale(source, tmp_path, target, side):
    (tmp_path / f"{target}.notes").write_bytes(EARLIER)
    report = nnferry.convert(source, tmp_path / target, external_weights=True)
    assert report.targets[0].side_files == [str(tmp_path / side)]
    assert_close(run_file(tmp_path / target, convolution().feeds), run_file(source, convolution().feeds))
    nnferry.convert(source, tmp_path / target)
    assert set(contents(tmp_path)) == {source.name, target, f"{target}.notes"}


def test_the_weights_of_a_renamed_source_are_left_alone(source, tmp_path):
    nnferry.convert(source, tmp_path / "out.onnx", external_weights=True)
    (tmp_path / "out.onnx").replace(source)
    weights = (tmp_path / "out.onnx.data").read_bytes()
    with pytest.raises(nnferry.Error, match="the source keeps its weights there"):
        nnferry.convert(source, tmp_path / "out.onnx", external_weights=True)
    for _ in range(2):
        nnferry.convert(source, tmp_path / "out.onnx")
    assert (tmp_path / "out.onnx.data").read_bytes() == weights


def test_conversions_side_by_side_give_the_same_bytes(source, tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda index: nnferry.convert(source, tmp_path / f"{index % 3}.tflite"), range(6)))
    written = contents(tmp_path)
    assert len(written) == 4 and written["0.tflite"] == written["1.tflite"] == written["2.tflite"]


def test_errors_name_the_file(source, tmp_path):
    with pytest.raises(nnferry.Error, match=r"source\.onnx.*flatt; did you mean flat"):
        nnferry.convert(source, tmp_path / "out.mnn", outputs=["flatt"])


@pytest.mark.parametrize(
    "options",
    [
        {"io_layout": "chw"},
        {"profile": "npu"},
        {"profile": "gpu"},
        {"data": "x.npz"},
        {"example_inputs": (1,)},
        {"inputs": [(1, 3)]},
        {"verify": True, "tolerance": -1},
    ],
    ids=str,
)
def test_options_that_make_no_sense_are_wrong_usage(source, tmp_path, options):
    with pytest.raises(nnferry.UsageError):
        nnferry.convert(source, tmp_path / "out.mnn", **options)


def test_the_approximation_is_noted_and_can_be_switched_off(tmp_path):
    m = single_op("Gelu", np.linspace(-4, 4, 100_000, dtype=np.float32))
    source, target = m.save(tmp_path / "gelu.onnx"), tmp_path / "gelu.mnn"
    assert "GELU" in nnferry.convert(source, target).targets[0].notes[0]
    assert nnferry.convert(source, target, approximate=False).targets[0].notes == []
    assert_close(run_file(target, m.feeds), run_file(source, m.feeds), 1e-5)


def test_channels_last_inputs_and_outputs(source, tmp_path):
    paths, x = [tmp_path / f"out.{target}" for target in TARGETS], noise(2, 3, 6, 7)
    report = nnferry.convert(source, paths, io_layout="nhwc", verify=True)
    assert report.verified and report.inputs[0].shape == ("N", 6, 7, 3)
    want = run_file(source, {"x": x})
    for path in paths:
        got = run_file(path, {"x": x.transpose(0, 2, 3, 1)})
        assert_close(got, {"y": want["y"].transpose(0, 2, 3, 1), "flat": want["flat"]})


def test_channels_last_leaves_tflite_no_transposes(tmp_path):
    source = single_op("Conv", noise(1, 3, 6, 7), constants=[noise(4, 3, 3, 3)]).save(tmp_path / "m.onnx")
    assert nnferry.convert(source, tmp_path / "m.tflite", io_layout="nhwc").targets[0].ops == 1


def test_images_that_are_channels_last_already_stay():
    def wrapped(b, x):
        first = b.transpose(b.relu(x), perm=(0, 3, 1, 2))
        pooled = b.max_pool(first, kernel=(2, 2), strides=(1, 1), dilations=(1, 1), pads=(0, 0, 0, 0))
        return pooled, b.transpose(pooled, perm=(0, 2, 3, 1))

    feeds = {"x": noise(1, 3, 3, 3)}
    assert ChannelsLast.of(build_graph(wrapped, feeds), usually_channels_last=False) == ChannelsLast([], ["y0"])
    plain = build_graph(lambda b, x: b.relu(x), feeds)
    assert op_names(plain) == ["relu"] and ChannelsLast.of(plain, usually_channels_last=False) == ChannelsLast(
        ["x"], ["y0"]
    )
    assert ChannelsLast.of(plain, usually_channels_last=True) == ChannelsLast([], [])


def test_a_live_module_is_converted(tmp_path):
    import torch

    module, x = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.Tanh()).eval(), torch.from_numpy(noise(2, 4))
    report = nnferry.convert(module, tmp_path / "m.mnn", example_inputs=(x,))
    assert (report.source, report.format) == ("Sequential", "torch")
    got = run_file(tmp_path / "m.mnn", {report.inputs[0].name: x.numpy()})
    assert_close(got, {"output_0": module(x).detach().numpy()})


def test_nothing_is_imported_before_it_is_needed(source, tmp_path):
    script = f"""
import sys, nnferry, nnferry.cli
nnferry.cli._parser().format_help()
assert "numpy" not in sys.modules
nnferry.convert({str(source)!r}, {str(tmp_path / "out.mnn")!r})
unwanted = {{"nnferry.verification", "nnferry.formats.tflite.writer", "tqdm", "onnx", "onnxruntime", "MNN"}}
unwanted |= {{"nnferry.formats.onnx.reader.ops.signal", "nnferry.findings", "fast_sugiyama"}}
assert not unwanted & set(sys.modules), unwanted & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("options", [{}, {"quantize": "w8"}, {"io_layout": "nhwc", "verify": True}])
def test_several_targets_share_one_reading_and_get_the_bytes_of_separate_runs(source, tmp_path, monkeypatch, options):
    together, apart = tmp_path / "together", tmp_path / "apart"
    together.mkdir()
    apart.mkdir()
    for suffix in ALL_SUFFIXES:
        nnferry.convert(source, apart / f"out{suffix}", **options)

    reader = format_named("onnx").reader
    monkeypatch.setattr(reader, "read", Mock(wraps=reader.read))
    monkeypatch.setattr(pipeline, "optimize", Mock(wraps=pipeline.optimize))
    nnferry.convert(source, [together / f"out{suffix}" for suffix in ALL_SUFFIXES], **options)
    assert (reader.read.call_count, pipeline.optimize.call_count) == (1, 1)
    assert contents(together) == contents(apart)
