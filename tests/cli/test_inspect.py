import json
import os
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser

import pytest
from support import Onnx, noise, single_op

import nnferry
from nnferry.cli import main

HOSTILE = '</script><img src=x onerror="document.title=1">\x1b[31m'


def classifier(sign=1, name="stem", shape=("N", 3, 8, 8)):
    m = Onnx()
    x = m.input("image", noise(1, 3, 8, 8), shape)
    y = m.Conv(m.Relu(m.Conv(x, noise(4, 3, 3, 3), noise(4), name=name)), sign * noise(4, 4, 1, 1), name="mix")
    return m.output(m.Gemm(m.Flatten(m.GlobalAveragePool(y)), noise(4, 5), outputs=["logits"]))


class Page(HTMLParser):
    """What a real browser makes of the file, once its script has run."""

    def __init__(self, path, fragment=""):
        super().__init__()
        self.elements, self.texts = [], []
        browser = next(
            filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome", "chrome"))), None
        )
        assert browser, "these tests need Chromium or Chrome on PATH"
        flags = ["--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking", "--disable-sync"]
        flags += ["--disable-component-update", "--disable-quic", f"--user-data-dir={path.parent / 'profile'}"]
        flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
        done = subprocess.run(
            [browser, *flags, "--dump-dom", path.as_uri() + fragment], capture_output=True, text=True, timeout=180
        )
        self.feed(done.stdout)

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        if self.elements and self.elements[-1][0] not in ("script", "style"):
            self.texts.append(data)

    def all(self, tag, kind=None):
        return [a for t, a in self.elements if t == tag and (kind is None or kind in a.get("class", "").split())]


def test_counts(tmp_path, capsys):
    assert main(["inspect", str(classifier().save(tmp_path / "m.onnx")), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["inputs"] == [{"name": "image", "dtype": "float32", "shape": ["N", 3, 8, 8]}]
    assert found["op_counts"] == {"Conv": 2, "Relu": 1, "GlobalAveragePool": 1, "Flatten": 1, "Gemm": 1}
    assert found["parameters"] == 4 * 27 + 4 + 16 + 20
    assert found["multiply_accumulates"] == 36 * 4 * 27 + 36 * 16 + 20
    assert found["largest_tensors"][0]["bytes"] == 4 * 27 * 4
    assert found["blockers"] == dict.fromkeys(("mnn", "tflite", "circle", "onnx", "ncnn"))


def test_arithmetic_that_depends_on_the_image_needs_a_pin(tmp_path):
    source = classifier(shape=(1, 3, "H", "W")).save(tmp_path / "m.onnx")
    assert nnferry.inspect(source).multiply_accumulates is None
    assert nnferry.inspect(source, inputs={"image": (1, 3, 3, 3)}).multiply_accumulates == 4 * 27 + 16 + 20


@pytest.mark.parametrize("target", ["mnn", "tflite", "circle", "onnx"])
def test_every_written_format_can_be_inspected(tmp_path, capsys, target):
    nnferry.convert(classifier().save(tmp_path / "m.onnx"), tmp_path / f"out.{target}")
    assert main(["inspect", str(tmp_path / f"out.{target}")]) == 0
    text = capsys.readouterr().out
    assert "multiply-accumulates: 4.5 k" in text
    assert len(text.splitlines()) <= 24


def test_blockers(tmp_path):
    unknown = nnferry.inspect(single_op("Mystery", noise(2), domain="x").save(tmp_path / "a.onnx"))
    assert all("Mystery" in reason for reason in unknown.blockers.values())
    ids = noise(2).astype("int64")
    wide = nnferry.inspect(single_op("Add", ids, constants=[2**40]).save(tmp_path / "b.onnx"))
    assert wide.blockers["onnx"] is None
    assert "32 bits" in wide.blockers["mnn"]


def test_names_stay_text_in_the_page_and_the_terminal(tmp_path, capsys):
    source, path = classifier(name=HOSTILE).save(tmp_path / "m.onnx"), tmp_path / "m.html"
    assert main(["inspect", str(source), "--html", str(path)]) == 0
    assert "\x1b" not in capsys.readouterr().out
    assert not re.search(r"https?:", path.read_text())
    page = Page(path)
    assert len(page.all("g", "box")) == 8
    assert len(page.all("path")) == 7
    assert not page.all("img")
    assert page.all("tr")[1]["title"] == HOSTILE


def test_a_failed_verification_marks_the_layer(tmp_path):
    source, path = classifier().save(tmp_path / "m.onnx"), tmp_path / "m.html"
    nnferry.convert(classifier(sign=-1).save(tmp_path / "other.onnx"), tmp_path / "other.tflite")
    assert main(["verify", str(source), str(tmp_path / "other.tflite"), "--html", str(path)]) == 1
    page = Page(path)
    assert [row["title"] for row in page.all("tr", "diverges")] == ["mix"]
    assert "2.0e+0" in page.texts


def test_convert_adds_an_error_column_for_each_target(tmp_path):
    source, path = classifier().save(tmp_path / "m.onnx"), tmp_path / "m.html"
    targets = ["-o", str(tmp_path / "m.mnn"), "-o", str(tmp_path / "m.tflite")]
    assert main(["convert", str(source), *targets, "--html", str(path)]) == 0
    texts = Page(path).texts
    assert {"Error .mnn", "Error .tflite"} <= set(texts)
    assert sum(bool(re.fullmatch(r"\d\.\de[-+]\d+", text)) for text in texts) >= 4


def test_the_written_graph_stands_beside_the_sources(tmp_path):
    m = Onnx()
    y = m.Conv(m.input("x", noise(1, 32, 6, 6)), noise(64, 32, 3, 3), name="conv", outputs=[HOSTILE])
    source, path = m.output(m.Tanh(y)).save(tmp_path / "m.onnx"), tmp_path / "m.html"
    targets = ["-o", str(tmp_path / "m.tflite"), "-o", str(tmp_path / "m.mnn")]
    assert main(["convert", str(source), *targets, "--quantize=w8", "--html", str(path)]) == 0
    page = Page(path, "#2")
    assert ["hidden" in pane for pane in page.all("section")][:3] == [False, True, False]
    assert {"Convolution, w8", "CONV_2D, w8", "w8", "Error .mnn"} <= set(page.texts)
    assert "Error .tflite" not in page.texts and not page.all("img")
    assert any(re.fullmatch(r"\d\.\de-[23]", text) for text in page.texts)


@pytest.mark.parametrize("has_layout_library", [True, False])
def test_two_thousand_nodes_are_drawn_apart(tmp_path, monkeypatch, has_layout_library):
    if not has_layout_library:
        monkeypatch.setitem(sys.modules, "fast_sugiyama", None)
    m = Onnx()
    y = x = m.input("x", noise(4))
    for _ in range(500):
        y = m.Mul(m.Add(m.Relu(y), m.Tanh(y)), x)
    assert main(["inspect", str(m.output(y).save(tmp_path / "m.onnx")), "--html", str(tmp_path / "m.html")]) == 0
    assert len({box["transform"] for box in Page(tmp_path / "m.html").all("g", "box")}) == 2002


def test_the_page_cannot_replace_the_model(tmp_path):
    source = classifier().save(tmp_path / "m.onnx")
    assert main(["inspect", str(source), "--html", str(source)]) == 2
    assert source.read_bytes() == classifier().model().SerializeToString()
