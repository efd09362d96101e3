"""TensorFlow's GraphDef and SavedModel."""

from nnferry.formats.base import Format, Marks, Runtime

FORMAT = Format(
    "tensorflow",
    __name__,
    title="TensorFlow",
    suffixes=(".pb", ".pbtxt", ".graphdef"),
    runtime=Runtime("TensorFlow", module="tensorflow", extra="tensorflow"),
    marks=Marks(folder_files=("saved_model.pb", "saved_model.pbtxt"), protobuf_roots=("GraphDef", "SavedModel")),
    channels_last=True,
    has_custom_operators=True,
)
