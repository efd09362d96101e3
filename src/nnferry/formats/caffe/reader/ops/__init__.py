"""Caffe's layer types, one file per family."""

from nnferry.formats.caffe.reader.ops import activations, convolution, detection, movement, norms  # noqa: F401
