"""Convert trained neural networks to MNN, TFLite, Circle and ONNX."""

from nnferry.errors import Error
from nnferry.pipeline import convert

__all__ = ["Error", "convert"]
