"""The intermediate representation: one graph that every reader builds and every writer takes."""

from nnferry.ir.builder import Builder
from nnferry.ir.constants import Operand, constant
from nnferry.ir.dims import Dim, Sym
from nnferry.ir.graph import Attributes, Graph, Node, State, Value
from nnferry.ir.model import Model
from nnferry.ir.op import OPS, AxisRule, Op, op
from nnferry.ir.op_names import OpName
from nnferry.ir.types import (
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT8,
    INT32,
    INT64,
    UINT8,
    Array,
    DType,
    Quantization,
    Shape,
    ShapeError,
    TensorType,
    require,
)
from nnferry.ir.weights import Weights

__all__ = [
    "BOOL", "FLOAT16", "FLOAT32", "FLOAT64", "INT8", "INT32", "INT64", "OPS", "UINT8", "Array", "Attributes",
    "AxisRule", "Builder", "DType", "Dim", "Graph", "Model", "Node", "Op", "OpName", "Operand", "Quantization",
    "Shape", "ShapeError", "State", "Sym", "TensorType", "Value", "Weights", "constant", "op", "require",
]  # fmt: skip
