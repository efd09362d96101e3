"""Keras exports its own files, once they are known to hold no code."""

import json
import zipfile

import h5py
import pytest
from support import assert_close, noise, run_file

import nnferry
from nnferry.formats.keras import export


@pytest.fixture(scope="module")
def model():
    import keras

    layers = keras.layers
    return keras.Sequential(
        [keras.Input((8, 8, 3), name="x"), layers.Conv2D(4, 3, activation="gelu"), layers.Flatten()]
    )


@pytest.fixture
def no_child(monkeypatch):
    monkeypatch.setattr(export.subprocess, "run", lambda *_, **__: pytest.fail("Keras saw the file"))


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_a_file_converts_whatever_it_is_called(model, tmp_path, suffix):
    model.save(tmp_path / f"m{suffix}")
    source, x = (tmp_path / f"m{suffix}").rename(tmp_path / "MODEL.BIN"), noise(2, 8, 8, 3)
    report = nnferry.convert(source, tmp_path / "o.mnn")
    assert (report.format, report.bytes) == ("keras", source.stat().st_size)
    assert_close(*run_file(tmp_path / "o.mnn", {"x": x}).values(), model(x).numpy())


@pytest.mark.usefixtures("no_child")
@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_a_lambda_is_refused_before_keras_sees_it(tmp_path, suffix):
    import keras

    keras.Sequential([keras.Input((2,)), keras.layers.Lambda(lambda x: x + 1)]).save(tmp_path / f"m{suffix}")
    with pytest.raises(nnferry.UnsupportedError, match="serialised code"):
        nnferry.convert(tmp_path / f"m{suffix}", tmp_path / "o.mnn")


@pytest.mark.usefixtures("no_child")
@pytest.mark.parametrize("module", ["my_layers", "keras.utils", "keras_other"])
def test_so_is_a_class_from_another_module(model, tmp_path, module):
    model.save(tmp_path / "m.keras")
    with zipfile.ZipFile(tmp_path / "m.keras") as old, zipfile.ZipFile(tmp_path / "other.keras", "w") as new:
        config = json.loads(old.read("config.json"))
        config["config"]["layers"][1]["module"] = module
        new.writestr("config.json", json.dumps(config))
        new.writestr("model.weights.h5", old.read("model.weights.h5"))
    with pytest.raises(nnferry.UnsupportedError, match=f"import {module}"):
        nnferry.convert(tmp_path / "other.keras", tmp_path / "o.mnn")


@pytest.mark.usefixtures("no_child")
def test_weights_alone_weights_elsewhere_and_damage_are_named(model, tmp_path):
    model.save_weights(tmp_path / "m.weights.h5")
    model.save(linked := tmp_path / "linked.h5")
    (tmp_path / "cut.h5").write_bytes(linked.read_bytes()[:3000])
    with h5py.File(linked, "a") as file:
        file["more"] = h5py.ExternalLink("m.weights.h5", "/")
    for name, words in (("m.weights.h5", "no model"), ("linked.h5", "another file"), ("cut.h5", "damaged")):
        with pytest.raises(nnferry.Error, match=words):
            nnferry.convert(tmp_path / name, tmp_path / "o.mnn")


def test_without_keras_the_message_gives_the_command(model, tmp_path, monkeypatch):
    model.save(tmp_path / "m.keras")
    monkeypatch.setattr(export, "find_spec", lambda name: None)
    with pytest.raises(nnferry.Error, match=r'pip install "nnferry\[keras\]"'):
        nnferry.convert(tmp_path / "m.keras", tmp_path / "o.mnn")
