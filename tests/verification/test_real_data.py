"""The user's data: every sample of it, pictures as people keep them, and the measures that users know."""

import json

import numpy as np
import pytest
from PIL import Image
from support import Onnx, noise, run_file, single_op
from verification.models import classifier, weights

import nnferry
from nnferry.cli import main
from nnferry.ir import FLOAT32, TensorType, Value
from nnferry.options import PixelOptions
from nnferry.samples.dataset import Dataset

PICTURE = np.random.default_rng(0).integers(0, 256, (8, 8), np.uint8)


@pytest.mark.parametrize("form", ["stacked", "listed", "folder"])
def test_every_sample_is_used(verify, tmp_path, form):
    def model(limit):
        return single_op("Min", noise(4), constants=[limit], outputs=["y"])

    samples = noise(30, 4)
    samples[17] = 20
    (tmp_path / "data").mkdir()
    for index, sample in enumerate(samples):
        np.save(tmp_path / "data" / f"{index:02}.npy", sample)
    data = {"stacked": {"x0": samples}, "listed": [{"x0": x} for x in samples], "folder": tmp_path / "data"}[form]
    result = verify(model(100.0), model(10.0), data=data)
    assert result.status == "failed" and len(result.samples) == 30 and "17" in result.reason


@pytest.mark.parametrize("names", [["ant", "bee", "cat"], ["0", "1", "02"]])
def test_class_folders_give_both_accuracies(verify, tmp_path, names):
    samples, labels = noise(90, 1, 64), np.arange(90) % 3
    for index, (sample, label) in enumerate(zip(samples, labels, strict=True)):
        (folder := tmp_path / "data" / names[label]).mkdir(parents=True, exist_ok=True)
        np.save(folder / f"{index}.npy", sample)
    options = {"quantize": "w3", "mixed_precision": False}
    measures = verify(classifier(3), target="mnn", convert_options=options, data=tmp_path / "data").outputs[0].measures
    got, want = (run_file(tmp_path / name, {"x": samples[:, 0]})["y"].argmax(1) for name in ("out.mnn", "source.onnx"))
    assert measures.top1_agreement == pytest.approx(np.mean(got == want)) and measures.top1_agreement < 1
    assert measures.source_accuracy == pytest.approx(np.mean(want == labels))
    assert measures.file_accuracy == pytest.approx(np.mean(got == labels))
    assert measures.cosine_similarity is None


def test_too_few_class_folders_give_no_accuracy(verify, tmp_path):
    for name in ("cat", "dog"):
        (folder := tmp_path / "data" / name).mkdir(parents=True)
        np.save(folder / "a.npy", noise(1, 64))
    result = verify(classifier(), data=tmp_path / "data")
    assert result.outputs[0].measures.file_accuracy is None and "10 classes and the data 2" in result.warnings[0]


def test_an_embedding_gets_its_cosine_similarity(verify, tmp_path):
    m = Onnx()
    m.output(m.MatMul(m.input("x", noise(1, 64)), weights(64, 128), outputs=["embedding"]))
    measures = verify(m, target="mnn", convert_options={"quantize": "w4"}, data=m.feeds).outputs[0].measures
    got, want = (run_file(tmp_path / name, m.feeds)["embedding"][0] for name in ("out.mnn", "source.onnx"))
    assert measures.cosine_similarity == pytest.approx(got @ want / np.linalg.norm(got) / np.linalg.norm(want))
    assert measures.top1_agreement is None


@pytest.mark.parametrize("shape", [(1, 3, 4, 6), (1, 4, 6, 3)])
def test_data_may_be_in_the_sources_layout_or_the_files(tmp_path, shape):
    source = single_op("Conv", noise(1, 3, 4, 6), constants=[noise(2, 3, 1, 1)]).save(tmp_path / "m.onnx")
    assert nnferry.convert(
        source, tmp_path / "m.tflite", io_layout="nhwc", verify=True, data={"x0": noise(*shape)}
    ).verified


def upside_down():
    exif = Image.Exif()
    exif[274] = 3
    return Image.fromarray(PICTURE[::-1, ::-1].copy()), {"exif": exif}


@pytest.mark.parametrize(
    ("image", "options"),
    [
        upside_down(),
        (Image.fromarray(PICTURE.astype(np.uint16) * 257), {}),
        (Image.fromarray(np.dstack([PICTURE, PICTURE, PICTURE, np.full_like(PICTURE, 200)])), {}),
        (Image.fromarray(PICTURE).convert("P"), {}),
    ],
)
def test_a_picture_is_the_same_however_it_was_saved(tmp_path, image, options):
    (tmp_path / "cat").mkdir()
    image.save(tmp_path / "cat" / "A.PNG", **options)
    for stray in (".DS_Store", "Thumbs.db", "cat/._A.PNG", "cat/labels.txt"):
        (tmp_path / stray).write_bytes(b"stray")
    (sample,) = Dataset(tmp_path, PixelOptions(), "verification").samples()
    feeds = sample.feeds([Value(TensorType(FLOAT32, (1, 3, 8, 8)), "x")])
    assert np.array_equal(feeds["x"], np.broadcast_to(PICTURE, (1, 3, 8, 8)))


def test_the_command_takes_pictures_and_a_scale_as_a_quotient(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(PICTURE).save("a.png")
    for name, limit in (("source", 1e3), ("clipped", 1.0)):
        single_op("Min", noise(1, 1, 8, 8), constants=[limit], outputs=["y"]).save(f"{name}.onnx")
    command = ["verify", "source.onnx", "clipped.onnx", "--data", ".", "--json"]
    assert main([*command, "--image-scale", "1/255"]) == 0
    assert json.loads(capsys.readouterr().out)["targets"][0]["verification"]["warnings"] == []
    assert main(command) == 1
    assert "raw pixels, from 0 to 255" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="2"):
        main([*command, "--image-scale", "1/0"])
