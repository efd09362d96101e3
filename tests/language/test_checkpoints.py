"""Checkpoints that are damaged, foreign or past a limit, and the folders that are written."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from language.checkpoints import change_json, save_checkpoint
from support import noise, single_op

import nnferry
from nnferry.errors import InvalidModelError, LimitError, UnsupportedError, UsageError


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return save_checkpoint(tmp_path_factory.mktemp("original"))


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "source")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    ("values", "error", "words"),
    [
        ({"model_type": "mamba"}, UnsupportedError, "mamba.*llama"),
        ({"architectures": ["LlamaForSequenceClassification"]}, UnsupportedError, "not a causal"),
        ({"quantization_config": {"quant_method": "awq"}}, UnsupportedError, "already quantised"),
        ({"hidden_act": "mish"}, UnsupportedError, "hidden_act.*mish"),
        ({"clip_qkv": 8}, UnsupportedError, "clip_qkv"),
        ({"sliding_window": 8}, UnsupportedError, "sliding_window"),
        ({"rope_interleaved": True}, UnsupportedError, "rope_interleaved"),
        ({"rope_parameters": {"rope_type": "spiral"}}, UnsupportedError, "spiral"),
        ({"rope_parameters": {"rope_type": "yarn", "truncate": False}}, UnsupportedError, "truncate"),
        ({"num_hidden_layers": 3}, InvalidModelError, "lacks the tensor layers.2"),
        ({"num_hidden_layers": 1}, UnsupportedError, "no place for the tensors layers.1"),
        ({"intermediate_size": 96}, InvalidModelError, r"gate_proj.*\[128, 64\].*\[96, 64\]"),
        ({"num_key_value_heads": 3}, InvalidModelError, "num_key_value_heads"),
        ({"rms_norm_eps": "small"}, InvalidModelError, "rms_norm_eps"),
        ({"num_hidden_layers": 10**9}, LimitError, "1,024 layers"),
        ({"head_dim": 10**9}, LimitError, "4,096"),
    ],
)
def test_a_configuration_is_refused_by_its_key(folder, tmp_path, values, error, words):
    change_json(folder / "config.json", **values)
    with pytest.raises(error, match=words):
        nnferry.convert(folder, tmp_path / "o.mnnllm")


def test_an_unknown_key_is_named(folder, tmp_path):
    change_json(folder / "config.json", flavour="mint")
    assert "flavour" in nnferry.convert(folder, tmp_path / "o.onnx").targets[0].notes[0]


@pytest.mark.parametrize("pattern", ["config.json", "tokenizer.json", "*.index.json", "model-00001*"])
@pytest.mark.parametrize("kept", [0, 0.5, None], ids=["empty", "halved", "absent"])
def test_a_damaged_file_is_named(folder, tmp_path, pattern, kept):
    (path,) = folder.glob(pattern)
    if kept is None:
        path.unlink()
    else:
        os.truncate(path, int(path.stat().st_size * kept))
    with pytest.raises(nnferry.Error, match=path.name if kept is not None or "index" not in pattern else "safetensors"):
        nnferry.convert(folder, tmp_path / "o.litertlm")


def test_a_shard_cannot_lie_outside_the_folder(folder, tmp_path):
    change_json(folder / "model.safetensors.index.json", weight_map={"a": "../other.safetensors"})
    with pytest.raises(InvalidModelError, match="same folder"):
        nnferry.convert(folder, tmp_path / "o.onnx")


def test_a_tokenizer_past_the_limit_is_refused(folder, tmp_path):
    change_json(folder / "tokenizer.json", added_tokens=[{"id": 2**40, "content": "far"}])
    with pytest.raises(LimitError, match="tokens"):
        nnferry.convert(folder, tmp_path / "o.mnnllm")


def test_pickled_weights_are_never_opened(tmp_path, original):
    shutil.copy(original / "config.json", tmp_path)
    (tmp_path / "pytorch_model.bin").write_bytes(b"not even a pickle")
    with pytest.raises(UnsupportedError, match="save_pretrained"):
        nnferry.convert(tmp_path, tmp_path / "o.onnx")


def test_links_stray_files_and_windows_text_change_nothing(original, folder, tmp_path):
    (linked := tmp_path / "snapshot").mkdir()
    for path in folder.iterdir():
        if path.suffix == ".json":
            path.write_text(json.dumps(json.loads(path.read_text()), indent=1), "utf-8-sig", newline="\r\n")
        (linked / path.name).symlink_to(path)
    (linked / "consolidated.safetensors").write_bytes(b"stray")
    for source in (original, linked):
        nnferry.convert(source, tmp_path / f"{source.name}.mnnllm", quantize="w4")
    assert contents(tmp_path / "snapshot.mnnllm") == contents(tmp_path / f"{original.name}.mnnllm")


def test_converting_imports_no_framework_and_no_code_of_the_folder(folder, tmp_path):
    (folder / "own.py").write_text("raise SystemExit(9)")
    change_json(folder / "config.json", auto_map={"AutoConfig": "own.Config"})
    program = f"""
import sys, nnferry
nnferry.convert({str(folder)!r}, ["o.mnnllm", "o.litertlm"], quantize="w4")
print(*{{"torch", "transformers", "tokenizers", "safetensors", "MNN", "litert_lm"}} & set(sys.modules))"""
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path).strip() == b""


def test_our_own_folder_is_replaced_and_a_failure_leaves_it(folder, tmp_path):
    nnferry.convert(folder, out := tmp_path / "o.mnnllm")
    first = contents(out)
    nnferry.convert(folder, out, quantize="w8")
    assert (second := contents(out)) != first
    change_json(folder / "tokenizer.json", normalizer={"type": "Lowercase"})
    with pytest.raises(UnsupportedError):
        nnferry.convert(folder, out)
    assert contents(out) == second
    assert {path.name for path in tmp_path.iterdir()} == {"source", "o.mnnllm"}


@pytest.mark.parametrize("name", ["notes.txt", "llm_config.json"])
def test_a_folder_that_we_did_not_write_is_never_replaced(folder, tmp_path, name):
    nnferry.convert(folder, out := tmp_path / "o.mnnllm")
    (out / name).write_text("{}")
    before = contents(out)
    with pytest.raises(nnferry.Error, match=r"o\.mnnllm"):
        nnferry.convert(folder, out, quantize="w8")
    assert contents(out) == before


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("o.mnnllm", {"context": 64}, "--context is for .litertlm"),
        ("o.litertlm", {"context": 4096}, "at most 256"),
        ("o.litertlm", {"context": 0}, "number of tokens"),
        ("o.litertlm", {"outputs": ["logits"]}, "engine sets"),
        ("o.mnnllm", {"quantize": "w4", "max_error": 0.1}, "--max-error"),
    ],
)
def test_options_that_do_not_apply_are_refused(folder, tmp_path, name, options, words):
    with pytest.raises(UsageError, match=words):
        nnferry.convert(folder, tmp_path / name, **options)


def test_an_engine_takes_no_other_source(tmp_path):
    with pytest.raises(UsageError, match="folder of its checkpoint"):
        nnferry.convert(single_op("Relu", noise(2)).save(tmp_path / "m.onnx"), tmp_path / "o.mnnllm")


@pytest.mark.parametrize("content", [b"", b" \n", b"\xff\xfe", b"PK\0\0"])
def test_calibration_must_be_text(folder, tmp_path, content):
    (text := tmp_path / "text.txt").write_bytes(content)
    with pytest.raises(nnferry.Error, match=r"text\.txt"):
        nnferry.convert(folder, tmp_path / "o.mnnllm", quantize="w4", calibration=text)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("engine", ["mnnllm", "litertlm"])
def test_weights_that_are_not_finite_stay_float(folder, tmp_path, engine):
    for shard in folder.glob("*.safetensors"):
        shard.write_bytes(shard.read_bytes()[:-400] + b"\x80\x7f" * 200)
    notes = nnferry.convert(folder, tmp_path / f"o.{engine}", quantize="w4").targets[0].notes
    assert any("stay float32" in note for note in notes)
