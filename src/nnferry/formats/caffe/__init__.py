"""Caffe's prototxt and caffemodel."""

from nnferry.formats.base import Format, Marks, Runtime

FORMAT = Format(
    "caffe",
    __name__,
    title="Caffe",
    suffixes=(".prototxt", ".caffemodel"),
    runtime=Runtime("OpenCV", module="cv2", extra="caffe", defines_format=False),
    marks=Marks(protobuf_roots=("NetParameter",)),
    has_custom_operators=True,
)
