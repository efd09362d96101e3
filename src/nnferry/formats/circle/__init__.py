"""Circle, Samsung ONE's dialect of TFLite. It takes TFLite's custom operators."""

from nnferry.formats.base import Format, Marks, Runtime

FORMAT = Format(
    "circle",
    __name__,
    title="Circle",
    suffixes=(".circle",),
    runtime=Runtime("onert", module="onert", extra="circle", defines_format=False, quantizes_activations=True),
    marks=Marks(magic=rb"(?s).{4}CIR0"),
    channels_last=True,
    approximates_gelu=True,
)
