"""The operators that ONNX Runtime's tools write, in the domain com.microsoft."""

from nnferry.formats.onnx.reader.ops.microsoft import attention, norms, quantization, recurrent  # noqa: F401
