"""TFLite, which LiteRT runs."""

from nnferry.formats.base import Format, Marks, Runtime

FORMAT = Format(
    "tflite",
    __name__,
    title="TFLite",
    suffixes=(".tflite", ".lite"),
    runtime=Runtime("LiteRT", module="ai_edge_litert", extra="verify", quantizes_activations=True, hides_state=True),
    marks=Marks(magic=rb"(?s).{4}TFL3"),
    channels_last=True,
    has_custom_operators=True,
    profiles=("gpu",),
    approximates_gelu=True,
)
