"""Several signatures in one TFLite file."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from support import assert_close, noise

import nnferry
from nnferry.cli import main
from nnferry.cli.summary import summary_lines

WEIGHTS, X = noise(256, 256) / 16, noise(2, 256)
KEYS = ["encode", "repeat"]
ANSWERS = {"encode": {"code": np.maximum(X @ WEIGHTS, 0)}, "repeat": {"last": X @ WEIGHTS @ WEIGHTS @ WEIGHTS}}
FEEDS = {"encode": {"x": X}, "repeat": {"z": X, "count": np.array(3, np.int32)}}


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    import tensorflow as tf

    folder, module = tmp_path_factory.mktemp("signatures"), tf.Module()
    module.weights = weights = tf.Variable(WEIGHTS)

    def repeat(z, count):
        return {"last": tf.while_loop(lambda i, y: i < count, lambda i, y: (i + 1, y @ weights), (0, z))[1]}

    def traced(function, *specs):
        return tf.function(function, autograph=False).get_concrete_function(*specs)

    x, z = (tf.TensorSpec((None, 256), name=name) for name in "xz")
    signatures = {
        "encode": traced(lambda x: {"code": tf.nn.relu(x @ weights)}, x),
        "repeat": traced(repeat, z, tf.TensorSpec((), tf.int32, name="count")),
    }
    tf.saved_model.save(module, folder / "saved", signatures)
    converter = tf.lite.TFLiteConverter.from_saved_model(str(folder / "saved"), signature_keys=KEYS)
    (folder / "m.tflite").write_bytes(converter.convert())
    return folder


@pytest.mark.parametrize("name", ["saved", "m.tflite"])
@pytest.mark.parametrize(("mode", "share", "tolerance"), [(None, 1.03, 1e-5), ("w8", 0.31, 0.03)])
def test_they_share_their_weights_and_keep_their_names(sources, tmp_path, name, mode, share, tolerance):
    nnferry.convert(
        sources / name, path := tmp_path / "o.tflite", signature=KEYS, quantize=mode, mixed_precision=not mode
    )
    net = Interpreter(str(path))
    assert net.get_signature_list() == Interpreter(str(sources / "m.tflite")).get_signature_list()
    for key in KEYS:
        assert_close(net.get_signature_runner(key)(**FEEDS[key]), ANSWERS[key], tolerance)
    assert path.stat().st_size < share * WEIGHTS.nbytes
    assert [item.name for item in tmp_path.iterdir()] == ["o.tflite"]


def test_each_is_verified_and_can_be_again(sources, tmp_path):
    source, path = sources / "m.tflite", tmp_path / "o.tflite"
    report = nnferry.convert(source, path, signature=KEYS[::-1], inputs={"encode/encode_x:0": (2, 256)}, verify=True)
    assert report.verified
    assert [check.name.partition("/")[0] for check in report.targets[0].verification.outputs] == KEYS[::-1]
    assert report.inputs[-1].shape == (2, 256)
    assert "verified on LiteRT" in "".join(summary_lines(report))
    for key in KEYS:
        assert nnferry.verify(source, path, signature=key).verified


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        ("-o o.mnn", 2, "one .tflite output"),
        ("-o o.tflite --input x:1x256", 2, "encode/x"),
        ("-o o.tflite --profile micro", 2, "one signature at a time"),
        ("-o o.tflite --signature absent --no-verify", 1, "absent"),
    ],
)
def test_refusals(sources, tmp_path, monkeypatch, capsys, flags, status, words):
    monkeypatch.chdir(tmp_path)
    given = [str(sources / "m.tflite"), "--signature=encode", "--signature=repeat", *flags.split()]
    assert main(["convert", *given]) == status
    assert words in capsys.readouterr().err and not any(tmp_path.iterdir())
