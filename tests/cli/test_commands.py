"""The command line: exit status, streams, notation and summaries."""

import io
import json
import os
import re
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import Onnx, noise, single_op, uninstall

import nnferry
from nnferry import pipeline
from nnferry.cli import main
from nnferry.cli.arguments import parse_inputs
from nnferry.cli.ops import operators_page
from nnferry.support import progress


def model(sign=1, name="in/x:0"):
    m = Onnx()
    x = m.Conv(m.input(name, noise(1, 3, 5, 5), ["N", 3, 5, 5]), sign * noise(4, 3, 3, 3), outputs=["features"])
    return m.output(m.Flatten(m.Relu(x), outputs=["y"]))


@pytest.fixture
def run(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model().save("m.onnx")

    def command(*words):
        try:
            status = main(words)
        except SystemExit as stop:
            status = stop.code
        return status, *capfd.readouterr()

    return command


def test_convert_verifies_by_default_and_summarizes(run):
    model().save("mö del")
    status, out, err = run("convert", "mö del", "-o", "日本 語.MNN", "-o", "b.tflite")
    assert (status, err) == (0, "")
    assert out.startswith("mö del (ONNX, 3 ops, ") and "in/x:0  float32[N, 3, 5, 5]" in out
    assert "verified on MNN against ONNX Runtime, with in/x:0 [1, 3, 5, 5] and [3, 3, 5, 5]" in out
    assert "verified on LiteRT" in out and out.count("(tolerance ") == 2
    assert Path("日本 語.MNN").exists() and Path("b.tflite").exists()


def test_the_summary_says_what_the_runtime_must_offer(run):
    both = "-o", "m.mnn", "-o", "m.tflite", "--oldest-runtime", "3.1", "--oldest-runtime", "2.16"
    status, out, _ = run("convert", "m.onnx", *both, "--no-verify")
    assert (status, re.findall("oldest runtime: (.*)", out)) == (0, ["MNN 3.0", "TFLite 2.14"])

    micro = "--profile", "micro", "--c-array", "m.cc", "--input", "in/x:0:1x3x5x5"
    status, out, _ = run("convert", "m.onnx", "-o", "m.tflite", *micro)
    assert status == 0 and "verified on TensorFlow Lite Micro" in out
    assert re.search(r"arena: [\d,]+ bytes\n  operators to register \(3\): AddConv2D, AddReshape, AddTranspose", out)
    assert "m.cc holds it as m_data, and m.h declares that" in out


def test_json_is_the_report(run):
    status, out, _ = run("convert", "m.onnx", "-o", "a.mnn", "--no-verify", "--json", "--input", "in/x:0:4,3,5,5")
    report = json.loads(out)
    assert status == 0 and report["outputs"] == [{"name": "y", "dtype": "float32", "shape": [4, 36]}]
    assert report["targets"][0]["verification"] is None


def test_verify_exits_1_and_names_the_layer(run):
    nnferry.convert(model(-1).save("negated.onnx"), "a.mnn")
    status, out, err = run("verify", "m.onnx", "a.mnn")
    assert status == 1 and "FAILED on MNN" in out and "features (node Conv_0" in out
    assert err.startswith("error: a.mnn failed verification against m.onnx") and "Traceback" not in err


def test_without_the_runtime_convert_succeeds_and_verify_does_not(run, monkeypatch):
    uninstall(monkeypatch, "mnn")
    for words, expected in ((("convert", "m.onnx", "-o", "a.mnn"), 0), (("verify", "m.onnx", "a.mnn"), 1)):
        status, out, _ = run(*words)
        assert status == expected and 'not verified: MNN is not installed; install it with: pip install "' in out


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ((), 2, "usage: nnferry"),
        (("convert", "m.onnx"), 2, "required: -o"),
        (("convert", "m.onnx", "-o", "a.bin"), 2, "must end in"),
        (("convert", "m.onnx", "-o", "a.mnn", "-o", "./a.mnn"), 2, "twice"),
        (("convert", "m.onnx", "-o", "a.mnn", "--input", "x"), 2, "needs a name and a shape"),
        (("convert", "m.onnx", "-o", "a.mnn", "--input", "x:1x2.5"), 2, "neither a size nor a word"),
        (("convert", "m.onnx", "-o", "a.mnn", "--input", "in/x:1x3x5x5"), 1, "did you mean in/x:0"),
        (("convert", "gone.onnx", "-o", "a.mnn"), 1, "cannot read gone.onnx"),
        (("verify", "m.onnx", "gone.mnn"), 1, "cannot read gone.mnn"),
        (("ops", "--from", "paddle"), 2, "invalid choice"),
    ],
)
def test_failures_go_to_standard_error(run, words, status, message):
    got, out, err = run(*words)
    assert (got, out) == (status, "") and message in err and "Traceback" not in err
    assert [path.name for path in Path().iterdir()] == ["m.onnx"]


def test_a_refusal_is_json_too(run):
    status, out, _ = run("convert", "gone.onnx", "-o", "a.mnn", "--json")
    assert status == 1 and "gone.onnx" in json.loads(out)["error"]


@pytest.mark.parametrize(
    ("text", "name", "spec"),
    [
        ("x:1x3x224x224", "x", (1, 3, 224, 224)),
        ("x:1,3,224,224", "x", (1, 3, 224, 224)),
        ("x:[1, 3]", "x", (1, 3)),
        ("x:Nx3xHxW", "x", ("N", 3, "H", "W")),
        ("x:1,max_len", "x", (1, "max_len")),
        ("x:-1x?x3", "x", (None, None, 3)),
        ("a/b:0:1x64:int64", "a/b:0", ((1, 64), "int64")),
        ("sr::int64", "sr", ((), "int64")),
    ],
)
def test_input_notation(text, name, spec):
    assert parse_inputs([text]) == {name: spec}


def test_names_cannot_act_on_the_terminal(run):
    name = "\x1b[31mred\x9b2J\r\u202e"
    model(name=name).save("m.onnx")
    single_op("Unheard" + name, noise(1)).save("bad.onnx")
    _, out, _ = run("convert", "m.onnx", "-o", "a.mnn", "--no-verify")
    _, _, err = run("convert", "bad.onnx", "-o", "a.mnn")
    for text in (out, err):
        assert r"\x1b[31mred\x9b2J\r\u202e" in text and text.replace("\n", "").isprintable()


def test_an_internal_fault_looks_like_one(run, monkeypatch):
    monkeypatch.setattr(pipeline, "optimize", lambda graph: {}["oops"])
    status, _, err = run("convert", "m.onnx", "-o", "a.mnn")
    assert status == 70 and "Traceback" in err and "KeyError" in err and "Please report it" in err


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interruption_leaves_nothing_behind(run, monkeypatch, number):
    monkeypatch.setattr(pipeline, "optimize", lambda graph: signal.raise_signal(number))
    usual = signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL
    earlier = signal.signal(number, usual)  # a background job starts with some ignored
    try:
        assert run("convert", "m.onnx", "-o", "a.mnn") == (130, "", "nnferry: interrupted\n")
    finally:
        signal.signal(number, earlier)
    assert [path.name for path in Path().iterdir()] == ["m.onnx"]


@pytest.mark.parametrize("is_terminal", [True, False])
def test_the_progress_bar_is_for_terminals_only(run, monkeypatch, is_terminal):
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal

    def slow(graph):
        deadline = time.monotonic() + (20 if is_terminal else 0.3)
        while "optimising" not in screen.getvalue() and time.monotonic() < deadline:
            time.sleep(0.02)

    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    monkeypatch.setattr(pipeline, "optimize", slow)
    monkeypatch.setattr(sys, "stderr", screen)
    assert main(["convert", "m.onnx", "-o", "a.mnn", "--no-verify"]) == 0
    assert "optimising for a.mnn" in screen.getvalue() if is_terminal else not screen.getvalue()


def test_the_bar_shows_on_a_terminal_of_unknown_size(monkeypatch):
    screen, terminal = os.openpty()
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    with os.fdopen(terminal, "w") as stream, os.fdopen(screen, "rb", 0) as shown:
        monkeypatch.setattr(sys, "stderr", stream)
        with progress.Progress(wanted=True):
            assert select.select([shown], [], [], 20)[0]
        assert b"0%|" in shown.read(4096)


@pytest.mark.parametrize("command", [(), ("convert",), ("verify",), ("ops",)])
def test_help_has_examples(run, command):
    status, out, _ = run(*command, "--help")
    assert status == 0 and "examples:\n  nnferry " in out


def test_ops_come_from_the_registries(run):
    listed = json.loads(run("ops", "--from", "onnx", "--to", "tflite", "--json")[1])
    assert list(listed["sources"]) == ["onnx"] and "RoiAlign" in listed["sources"]["onnx"]
    assert listed["targets"]["tflite"]["softmax"] == "native"
    assert listed["targets"]["tflite"]["roi_align"] == "expanded"
    out = run("ops", "--to", "mnn")[1]
    assert "To MNN, native" in out and "From ONNX" not in out


def test_a_closed_pipe_is_not_a_fault():
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "nnferry", "ops", "--from", "onnx"]
    done = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")


def test_the_operators_page_is_current():
    page = Path(__file__).parents[2] / "docs" / "operators.md"
    assert page.read_text(encoding="utf-8") == operators_page(), "run scripts/operators.py"
