"""A file for LiteRT-LM, which holds a TFLite model, a tokenizer and settings."""

from nnferry.formats.base import Format, Runtime
from nnferry.formats.tflite import HALF_PRECISION

FORMAT = Format(
    "litertlm",
    __name__,
    title="LiteRT-LM",
    suffixes=(".litertlm",),
    runtime=Runtime("LiteRT-LM", module="litert_lm", extra="llm", quantizes_activations=True),
    half_precision=HALF_PRECISION,
    has_fixed_context=True,
)
