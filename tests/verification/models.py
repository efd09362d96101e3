"""Small models to verify, and a way to verify one's conversion against another."""

from support import Onnx, noise

import nnferry


def verdict(folder, source, converted=None, target="onnx", convert_options=None, **options):
    """Verify the conversion of one model against another (by default the same), and give the result."""
    path = folder / f"out.{target}"
    nnferry.convert((converted or source).save(folder / "copy.onnx"), path, **(convert_options or {}))
    return result_of(nnferry.verify, source.save(folder / "source.onnx"), path, **options)


def result_of(call, *arguments, **options):
    try:
        report = call(*arguments, **options)
    except nnferry.VerificationError as error:
        if error.report is None:
            raise
        report = error.report
        assert report.targets[0].verification.status == "failed"
    return report.targets[0].verification


def weights(*shape, seed=0):
    """They keep a layer's results near 1. A matrix is [in, out], and a kernel [out, in, ...]."""
    array = noise(*shape, seed=seed)
    return array / (shape[0] if len(shape) == 2 else array[0].size) ** 0.5


def classifier(classes=10, gain=1.0, last=None):
    m = Onnx()
    hidden = m.Relu(m.MatMul(m.input("x", noise(1, 64), ["N", 64]), weights(64, 128)))
    logits = m.MatMul(hidden, gain * weights(128, classes) if last is None else last)
    return m.output(m.Softmax(logits, outputs=["y"]))
