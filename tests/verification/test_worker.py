"""The child process in which the runtimes run."""

import os
import signal
import threading

import numpy as np
import pytest
from support import Onnx, noise, single_op

import nnferry
from nnferry.formats import format_named
from nnferry.formats.runtime import Request
from nnferry.verification import worker


def test_a_runtimes_complaint_is_passed_on_and_not_printed(tmp_path, capfd):
    m = single_op("Conv", noise(1, 3, 8, 8), constants=[noise(4, 3, 3, 3)], outputs=["y"])
    nnferry.convert(m.save(tmp_path / "m.onnx"), tmp_path / "m.mnn")
    with worker.Worker() as process, pytest.raises(worker.RunError, match=r"(?s)no outputs\n.*[Cc]ompute"):
        process.run(
            Request(format_named("mnn").package, tmp_path / "m.mnn", ("x0",), ("y",)), {"x0": noise(1, 3, 1, 1)}
        )
    assert capfd.readouterr() == ("", "")


@pytest.fixture
def endless(tmp_path):
    m = Onnx()
    body = m.subgraph()
    body.input("i", np.array(0))
    body.output(body.Identity(body.input("go", np.array(True))), body.Neg(body.input("v", noise(1))))
    m.output(m.Loop(None, np.array(True), m.input("x", noise(1)), body=body))
    return Request(format_named("onnx").package, m.save(tmp_path / "endless.onnx"), ("x",))


def test_a_hang_is_a_result(endless, monkeypatch):
    monkeypatch.setattr(worker, "TIMEOUT_SECONDS", 1)
    with worker.Worker() as process, pytest.raises(worker.RunError, match="no answer within 1 s"):
        process.run(endless, {"x": noise(1)})


def test_a_crash_is_a_result_and_the_next_run_works(endless, tmp_path):
    with worker.Worker() as process:
        process.tensor_names(endless)
        threading.Timer(0.2, os.kill, (process._process.pid, signal.SIGKILL)).start()
        with pytest.raises(worker.RunError, match="it crashed"):
            process.run(endless, {"x": noise(1)})
        request = Request(
            format_named("onnx").package, single_op("Neg", noise(1), outputs=["y"]).save(tmp_path / "neg.onnx"), ("x0",)
        )
        assert process.run(request, {"x0": np.float32([2])})["y"] == -2


def test_a_python_that_prints_on_starting_is_no_obstacle(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("print('hello', end='', flush=True); print('again')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    source = single_op("Neg", noise(2)).save(tmp_path / "m.onnx")
    assert nnferry.convert(source, tmp_path / "m.mnn", verify=True).verified


def test_two_runtimes_never_run_at_once(tmp_path, monkeypatch):
    started, start = [], worker.Worker._start

    def watched(self):
        assert all(process.poll() is not None for process in started)
        started.append(start(self))
        return started[-1]

    monkeypatch.setattr(worker.Worker, "_start", watched)
    source = single_op("Neg", noise(2)).save(tmp_path / "m.onnx")
    assert nnferry.convert(source, [tmp_path / "m.mnn", tmp_path / "m.tflite"], verify=True).verified
    assert len(started) == 3
