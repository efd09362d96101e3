"""The table of layer readers.

    @reads("ReLU", param="relu_param")
    def relu(b: Builder, x: Value, *, negative_slope: float) -> Value: ...

Positional parameters are the bottoms. Keyword ones are the fields of the parameter message, with the schema's
defaults; one that defaults to None here is None when absent. `ctx: NodeContext` gives the layer's blobs and its tops.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from nnferry.formats.caffe.reader.interface import Layer
from nnferry.formats.caffe.reader.model import Blobs
from nnferry.formats.caffe.schema import SCHEMA
from nnferry.frontend.custom import find_custom
from nnferry.ir import Builder, ShapeError, Value, require
from nnferry.wire.proto_read import unknown_fields
from nnferry.wire.proto_schema import enum_name

Function = TypeVar("Function", bound=Callable[..., Any])

READERS: dict[str, tuple[Callable[..., Any], str | None]] = {}

# These steer training, drawing or the choice of a kernel, and never the values that inference gives.
_WITHOUT_EFFECT = {"engine", "force_nd_im2col", "stable_prod_grad", "moving_average_fraction", "debug_info"}
_WITHOUT_EFFECT |= {"save_output_param", "visualize", "visualize_threshold", "save_file", "transform_param"}


class NodeContext(NamedTuple):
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


def reads(*types: str, param: str | None = None) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        READERS.update(dict.fromkeys(types, (function, param)))
        return function

    return register


def _keywords(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    return {name: p for name, p in inspect.signature(function).parameters.items() if p.kind is p.KEYWORD_ONLY}


def _reader(layer: Layer) -> tuple[Callable[..., Any], str | None] | None:
    custom = None if layer.type in READERS else find_custom("caffe", layer.type)
    return READERS.get(layer.type) if custom is None else (lambda b, *bottoms: custom(b, bottoms, {}), None)


def objections(layer: Layer) -> Iterator[str]:
    """Why the layer cannot be read as it stands."""
    if (reader := _reader(layer)) is None:
        yield f"the layer type {layer.type} is not supported"
        return
    function, param = reader
    given = [path for path in unknown_fields(layer.message) if not path.startswith(tuple(_WITHOUT_EFFECT))]
    for field, value in layer.message.ListFields():
        if field.name == param:
            unread = {inner.name for inner, _ in value.ListFields()} - _WITHOUT_EFFECT - set(_keywords(function))
            given += [f"{param}.{name}" for name in sorted(unread) if not name.endswith("filler")]
        elif field.name.endswith("_param") and field.name not in _WITHOUT_EFFECT:
            given += [f"{field.name}.{inner.name}" for inner, _ in value.ListFields() if inner.name != "engine"]
    yield from (f"the setting {setting} is not supported" for setting in given)


def apply(b: Builder, layer: Layer, blobs: Blobs, bottoms: Sequence[Value]) -> list[Value]:
    reader = _reader(layer)
    assert reader is not None
    function, param = reader
    settings: dict[str, Any] = {}
    for name, parameter in _keywords(function).items():
        settings[name] = (
            NodeContext(b, layer, blobs) if name == "ctx" else _setting(layer, param, name, parameter.default)
        )
    try:
        inspect.signature(function).bind(b, *bottoms, **settings)
    except TypeError:
        raise ShapeError(f"it cannot take {len(bottoms)} bottoms") from None
    given = function(b, *bottoms, **settings)
    results = [given] if isinstance(given, Value) else list(given)
    require(len(results) == len(layer.message.top), f"it gives {len(results)} tops, not {len(layer.message.top)}")
    return results


def _setting(layer: Layer, param: str | None, name: str, default: object) -> Any:
    assert param is not None
    holder = layer.message if hasattr(layer.message, param) else SCHEMA["LayerParameter"]()  # V1 lacks newer ones
    message = getattr(holder, param)
    if default is None and not message.HasField(name):
        return None
    return enum_name(message, name) if message.DESCRIPTOR.fields_by_name[name].enum_type else getattr(message, name)
