"""The table of TensorFlow's operators.

The annotations say what kind each attribute must be (see `attributes`). The defaults are TensorFlow's, which strips
attributes that have them.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, ClassVar

from nnferry.errors import Error, InvalidModelError, UnsupportedError
from nnferry.formats.tensorflow import FORMAT
from nnferry.formats.tensorflow.reader import ops
from nnferry.formats.tensorflow.reader.attributes import decode, plain_attributes
from nnferry.formats.tensorflow.reader.nodes import SourceNode
from nnferry.formats.tensorflow.reader.values import SourceValue, TensorList, Variable
from nnferry.frontend.composites.complex_numbers import Complex, on_both_parts
from nnferry.frontend.custom import CustomOperator
from nnferry.frontend.table import Function, Operator, OpTable, Parameter
from nnferry.ir import Builder, Value

# These only repeat the types and the number of the inputs.
_IMPLIED = {
    *("T", "U", "N", "Ta", "Tb", "TI", "Tk", "SrcT", "Index", "Tidx", "Tindices", "Tparams", "Taxis", "Tshape"),
    *("Tperm", "Tdim", "Tlen", "Tpaddings", "Tcrops", "Tblock_shape", "Tmultiples", "Tshift", "Tnumsegments"),
    *("Tsegmentids", "Tlabels", "T_threshold", "Tseed", "TArgs"),
}
_NOT_TENSORS = {Complex: "complex numbers", TensorList: "a tensor list", Variable: "a variable's handle"}


class TensorFlowOperator(Operator):
    KINDS: ClassVar[Mapping[str, type | tuple[type, ...]]] = {
        "Value": Value,
        "Complex": Complex,
        "TensorList": TensorList,
        "Variable": Variable,
        "SourceValue": object,
    }
    TOO_MANY_INPUTS = MISSING_INPUT = "it cannot take {count} input(s)"

    def __init__(
        self, function: Callable[..., Any], results: Sequence[str], ignores: Collection[str], is_linear: bool
    ) -> None:
        super().__init__(function)
        self.results = results
        self.ignores = ignores
        self.is_linear = is_linear

    def read(self, b: Builder, node: SourceNode, operands: Sequence[SourceValue]) -> list[SourceValue]:
        call = functools.partial(self.call, b, attributes=self._attributes(node))
        inputs = [x if self._takes_variable(position) else _dereferenced(x) for position, x in enumerate(operands)]
        return on_both_parts(call, inputs) if self.is_linear else call(inputs)

    def _takes_variable(self, position: int) -> bool:
        parameter = self.signature.input_at(position)
        return parameter is not None and parameter.kinds == ("Variable",)

    def _attributes(self, node: SourceNode) -> dict[str, Any]:
        declared, attributes = self.signature.attributes, {}
        for name in sorted(node.attrs):
            if name in declared:
                attributes[name] = decode(name, node.attrs[name], declared[name].kinds[0])
            elif not (name.startswith("_") or name in _IMPLIED or name in self.ignores):
                raise UnsupportedError(f"{node.op} with the attribute {name}")
        if missing := [name for name, each in declared.items() if name not in attributes and not each.has_default]:
            raise InvalidModelError(f"it lacks the attribute {min(missing)}")
        return attributes

    def wrong_input(self, item: Any, parameter: Parameter, position: int) -> Error:
        return _wrong_operand(item, " | ".join(parameter.kinds))


def read_custom(b: Builder, custom: CustomOperator, node: SourceNode, operands: Sequence[SourceValue]) -> list[Value]:
    inputs = list(map(_dereferenced, operands))
    for item in inputs:
        if not isinstance(item, Value):
            raise _wrong_operand(item, "Value")
    results = custom.call(b, inputs, plain_attributes(node))
    if len(results) > 1 and node.has_unplaced_results:
        raise UnsupportedError("a custom operator with several results inside a function (convert a SavedModel)")
    return results


def _dereferenced(operand: SourceValue) -> SourceValue:
    return operand.value if isinstance(operand, Variable) and operand.is_reference else operand


def _wrong_operand(operand: SourceValue, wanted: str) -> Error:
    if type(operand) in _NOT_TENSORS:
        return UnsupportedError(f"this operator on {_NOT_TENSORS[type(operand)]}")
    return InvalidModelError(f"it is given a tensor where it needs a {wanted}")


TABLE: OpTable[TensorFlowOperator] = OpTable(ops, plugins=FORMAT.name)


def reads(*names: str, results: str = "", ignores: str = "", linear: bool = False) -> Callable[[Function], Function]:
    """Register a function for these operators.

    `results` names them where there are several, with `name*N` for a list whose length is the attribute N. `ignores`
    lists attributes that cannot change a result. `linear` says that complex inputs may be taken part by part.
    """
    return TABLE.registers(
        names, lambda function: TensorFlowOperator(function, results.split(), ignores.split(), linear)
    )
