"""The table of Circle's operators: TFLite's, unless it has a reader of its own."""

from nnferry.formats.circle import FORMAT
from nnferry.formats.circle.reader import ops
from nnferry.formats.circle.schema import SCHEMA
from nnferry.formats.tflite.reader.table import TFLITE, Dialect

CIRCLE = Dialect(FORMAT.title, SCHEMA, ops, base=TFLITE)
reads = CIRCLE.reads
