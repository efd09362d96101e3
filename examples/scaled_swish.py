"""A custom ONNX operator, defined for every target."""

import nnferry


@nnferry.custom_operator("onnx", "com.example::ScaledSwish")
def scaled_swish(b, x, gain, *, beta=1.0):
    return b.mul(b.mul(x, b.sigmoid(b.mul(x, beta))), gain)
