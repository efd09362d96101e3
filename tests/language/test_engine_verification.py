"""Verification passes right files on each engine, says what it measured, and catches planted faults."""

import json

import pytest
from language.checkpoints import change_json, save_checkpoint
from support import uninstall

import nnferry
from nnferry.cli import main
from nnferry.formats.huggingface.reader import description
from nnferry.formats.litertlm.writer import container
from nnferry.formats.mnnllm.writer import operators
from nnferry.samples.text import PASSAGE


@pytest.fixture
def folder(tmp_path):
    return save_checkpoint(tmp_path / "source")


@pytest.fixture
def without_transformers(monkeypatch):
    uninstall(monkeypatch, "huggingface")


def test_one_command_writes_and_verifies_both(folder, tmp_path, capsys):
    (text := tmp_path / "text.txt").write_text(PASSAGE * 2)
    outputs = [f"-o{tmp_path}/chat.{suffix}" for suffix in ("mnnllm", "litertlm")]
    assert main(["convert", str(folder), *outputs, "--quantize", "w4", "--calibration", str(text)]) == 0
    summary = capsys.readouterr().out
    for words in ("against transformers", "KL 0.", "top-1 agreement", "tokens a second", "on 3 of 3 chats"):
        assert summary.count(words) == 2, words


@pytest.mark.usefixtures("without_transformers")
@pytest.mark.parametrize("target", ["mnnllm", "litertlm", "mnn", "tflite", "onnx"])
def test_without_transformers_the_evaluator_is_named(folder, tmp_path, target):
    path = tmp_path / f"o.{target}"
    for report in (nnferry.convert(folder, path, quantize="w8", verify=True), nnferry.verify(folder, path)):
        result = report.targets[0].verification
        assert result.status == "not verified" and result.reason.startswith("it matches nnferry's NumPy evaluator")


def test_a_fault_in_reading_is_caught(folder, tmp_path, monkeypatch):
    monkeypatch.setitem(description._ACTIVATIONS, "silu", "gelu")
    with pytest.raises(nnferry.VerificationError, match="graph that was read differs"):
        nnferry.convert(folder, tmp_path / "o.mnnllm", quantize="w4", verify=True)
    assert not (tmp_path / "o.mnnllm").exists()


@pytest.mark.usefixtures("without_transformers")
def test_a_fault_in_writing_is_not_taken_for_quantisation(folder, tmp_path, monkeypatch):
    right = operators._norm_table
    monkeypatch.setattr(operators, "_norm_table", lambda scale, epsilon: right(scale, 1e-3))
    with pytest.raises(nnferry.VerificationError, match="does not compute the written graph"):
        nnferry.convert(folder, tmp_path / "o.mnnllm", quantize="w4", verify=True)


@pytest.mark.usefixtures("without_transformers")
def test_a_wrong_template_is_caught(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(container, "template_without_bos", lambda language, tokenizer: "")
    with pytest.raises(nnferry.VerificationError, match="words a chat otherwise"):
        nnferry.convert(folder, tmp_path / "o.litertlm", verify=True)


@pytest.mark.usefixtures("without_transformers")
def test_an_existing_file_of_another_tokenizer_or_model_fails(folder, tmp_path):
    nnferry.convert(folder, path := tmp_path / "o.mnnllm")
    with pytest.raises(nnferry.VerificationError, match="KL divergence"):
        nnferry.verify(save_checkpoint(tmp_path / "other", initializer_range=0.5), path)
    change_json(folder / "tokenizer.json", normalizer={"type": "Lowercase"})
    with pytest.raises(nnferry.VerificationError, match="tokenizer differs"):
        nnferry.verify(folder, path)


@pytest.mark.usefixtures("without_transformers")
def test_the_measures_are_in_the_json(folder, tmp_path, capsys):
    assert main(["convert", str(folder), "-o", str(tmp_path / "o.litertlm"), "--context", "48", "--json"]) == 0
    measures = json.loads(capsys.readouterr().out)["targets"][0]["verification"]["language"]
    assert measures["kl"] < 1e-6 and measures["top1_agreement"] == 1
    assert main(["verify", str(folder), str(tmp_path / "o.litertlm")]) == 0
