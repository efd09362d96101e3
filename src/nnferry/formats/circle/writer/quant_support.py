"""onert runs TFLite's 8-bit weights, and no integer kernels."""

from nnferry.formats.tflite.writer import quant_support as tflite

QUANTIZATION = tflite.QUANTIZATION._replace(modes=("w8",), integer_ops=(), scale_bytes=4)
