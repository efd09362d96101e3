"""Small conveniences for the ONNX reader's tests."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from support import TARGETS, Onnx, check_file

import nnferry
from nnferry.formats.onnx.reader import read
from nnferry.source import read_options

MICROSOFT = {"domain": "com.microsoft"}


def integers(*shape, low=0, high=255, dtype=np.uint8, seed=0):
    return np.random.default_rng([seed, *shape]).integers(low, high, shape, endpoint=True).astype(dtype)


def _saved(model, folder):
    path = Path(folder) / "model.onnx"
    path.write_bytes((model.model() if isinstance(model, Onnx) else model).SerializeToString())
    return path


def read_graph(model, **options):
    with tempfile.TemporaryDirectory() as folder:
        return read(_saved(model, folder), read_options(**options)).graph


def assert_refused(model, message, kind=nnferry.Error, **options):
    with pytest.raises(kind, match=message):
        read_graph(model, **options)


def check_expected(model, feeds, expected, targets=TARGETS, **options):
    with tempfile.TemporaryDirectory() as folder:
        return check_file(_saved(model, folder), feeds, expected, targets, **options)


def check_reference(m, targets=TARGETS):
    """Against ONNX's own evaluator, for what ONNX Runtime cannot run."""
    results = ReferenceEvaluator(m.model()).run(None, m.feeds)
    check_expected(m, m.feeds, {info.name: value for info, value in zip(m.outputs, results, strict=True)}, targets)
