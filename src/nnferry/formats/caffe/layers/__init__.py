"""Caffe's layer types, one file per family."""

from nnferry.formats.caffe.layers import detection, elementwise, learnt, shapes, windows  # noqa: F401
from nnferry.formats.caffe.layers.table import READERS, apply, objections

__all__ = ["READERS", "apply", "objections"]
