"""ONNX."""

from nnferry.formats.base import Format, Marks, Runtime

FORMAT = Format(
    "onnx",
    __name__,
    title="ONNX",
    suffixes=(".onnx",),
    runtime=Runtime(
        "ONNX Runtime",
        module="onnxruntime",
        extra="verify",
        defines_format=False,
        quantizes_activations=True,
        has_one_dynamic_scale=True,
    ),
    marks=Marks(protobuf_roots=("ModelProto",)),
    has_custom_operators=True,
    companions=lambda path: [path.with_name(path.name + ".data")],
)
