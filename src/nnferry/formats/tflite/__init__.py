"""TFLite, which LiteRT runs."""

from nnferry.formats.base import Format, Marks, Profile, Runtime
from nnferry.options import HalfPrecision

_GPU = Runtime(
    "LiteRT's GPU accelerator",
    module="ai_edge_litert",
    extra="verify",
    quantizes_activations=True,
    loader="gpu_runtime",
)
_MICRO = Runtime("TensorFlow Lite Micro", module="tflite_micro", extra="micro", loader="micro_runtime")

HALF_PRECISION = HalfPrecision(
    "on a GPU in half precision",
    "turn the delegate's precision loss off, or run it on the CPU",
    sums_in_half=("conv", "linear", "matmul", "cumsum"),
)

FORMAT = Format(
    "tflite",
    __name__,
    title="TFLite",
    suffixes=(".tflite", ".lite"),
    runtime=Runtime("LiteRT", module="ai_edge_litert", extra="verify", quantizes_activations=True, hides_state=True),
    marks=Marks(magic=rb"(?s).{4}TFL3"),
    channels_last=True,
    has_custom_operators=True,
    profiles={
        "gpu": Profile(_GPU, quantize_modes=("fp16", "w8", "int8")),
        "micro": Profile(_MICRO, quantize_modes=("w8", "int8"), has_half_precision=False),
    },
    oldest_release=(2, 14),
    half_precision=HALF_PRECISION,
    has_signatures=True,
    has_c_array=True,
    approximates_gelu=True,
)
