"""The table of Caffe's layer types.

A reader's inputs are the bottoms. Its keywords are the fields of the parameter message, with the schema's defaults;
one that defaults to None in the reader is None when absent.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from nnferry.formats.caffe import FORMAT
from nnferry.formats.caffe.reader import ops
from nnferry.formats.caffe.reader.interface import Layer
from nnferry.formats.caffe.reader.tensors import Blobs
from nnferry.formats.caffe.schema import SCHEMA
from nnferry.frontend.table import Function, Operator, OpTable, Parameter
from nnferry.ir import Builder, Value, require
from nnferry.support.record import Record
from nnferry.wire.proto_read import unknown_fields
from nnferry.wire.proto_schema import enum_name

# These steer training, drawing or the choice of a kernel, and never the values that inference gives.
_WITHOUT_EFFECT = {"engine", "force_nd_im2col", "stable_prod_grad", "moving_average_fraction", "debug_info"}
_WITHOUT_EFFECT |= {"save_output_param", "visualize", "visualize_threshold", "save_file"}
_WITHOUT_EFFECT |= {"transform_param", "loss_param"}


class NodeContext(Record):
    b: Builder
    layer: Layer
    stored: Blobs

    @property
    def tops(self) -> int:
        return len(self.layer.message.top)

    def blobs(self, *shapes: Sequence[object] | None) -> list[Any]:
        """The layer's learnt tensors, given their shapes. A shape of None stands for an absent one."""
        wanted = [shape for shape in shapes if shape is not None]
        found = iter(self.stored.take(self.b, self.layer.message, wanted) if wanted else [])
        return [None if shape is None else next(found) for shape in shapes]


class CaffeOperator(Operator):
    TOO_MANY_INPUTS = MISSING_INPUT = "it cannot take {count} bottoms"

    def __init__(self, function: Callable[..., Any], param: str | None) -> None:
        super().__init__(function)
        self.param = param  # the layer's field that holds its parameter message

    def settings(self, layer: Layer) -> dict[str, Any]:
        return {name: self._setting(layer, parameter) for name, parameter in self.signature.attributes.items()}

    def _setting(self, layer: Layer, parameter: Parameter) -> Any:
        assert self.param is not None
        name = parameter.name
        holder = layer.message if hasattr(layer.message, self.param) else SCHEMA["LayerParameter"]()  # V1 lacks some
        message = getattr(holder, self.param)
        if parameter.default is None and not message.HasField(name):
            return None
        return enum_name(message, name) if message.DESCRIPTOR.fields_by_name[name].enum_type else getattr(message, name)


TABLE: OpTable[CaffeOperator] = OpTable(ops, plugins=FORMAT.name)


def reads(*types: str, param: str | None = None) -> Callable[[Function], Function]:
    return TABLE.registers(types, lambda function: CaffeOperator(function, param))


def objections(layer: Layer) -> Iterator[str]:
    """Why the layer cannot be read as it stands."""
    operator = TABLE.find(layer.type)
    if operator is None:
        yield f"the layer type {layer.type} is not supported"
        return
    unread = [path for path in unknown_fields(layer.message) if not path.startswith(tuple(_WITHOUT_EFFECT))]
    for field, value in layer.message.ListFields():
        if isinstance(operator, CaffeOperator) and field.name == operator.param:
            names = (
                {inner.name for inner, _ in value.ListFields()} - _WITHOUT_EFFECT - set(operator.signature.attributes)
            )
            unread += [f"{field.name}.{name}" for name in sorted(names) if not name.endswith("filler")]
        elif field.name.endswith("_param") and field.name not in _WITHOUT_EFFECT:
            unread += [f"{field.name}.{inner.name}" for inner, _ in value.ListFields() if inner.name != "engine"]
    yield from (f"the setting {setting} is not supported" for setting in unread)


def read_layer(b: Builder, layer: Layer, blobs: Blobs, bottoms: Sequence[Value]) -> list[Value]:
    """For a layer to which there are no objections."""
    operator = TABLE.find(layer.type)
    assert operator is not None
    settings = operator.settings(layer) if isinstance(operator, CaffeOperator) else {}
    results = operator.call(b, bottoms, settings, NodeContext(b, layer, blobs))
    require(len(results) == len(layer.outputs), f"it gives {len(results)} tops, not {len(layer.outputs)}")
    return results
