"""Tables of operators. A function's signature is one overload: its annotations say which arguments it takes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property
from typing import Any, TypeAlias

from nnferry.errors import UnsupportedError
from nnferry.formats.torch.reader.packed import Packed, PackedCell
from nnferry.formats.torch.reader.tensors import dtype_of
from nnferry.formats.torch.reader.values import (
    SCALARS,
    Device,
    DynamicList,
    EnumMember,
    Instance,
    Number,
    Quantized,
    Tensor,
    leaves,
)
from nnferry.frontend.composites.complex_numbers import Complex
from nnferry.frontend.table import Function, Operator, OpTable, Parameter
from nnferry.ir import Sym, Value

Scalar: TypeAlias = "bool | int | float | Sym | Number"
Term: TypeAlias = "Value | Scalar"
Size: TypeAlias = "int | Sym | Value"  # an integer that may be known only at run time
Sizes: TypeAlias = "Sequence[Size]"
Ints: TypeAlias = "Sequence[int]"  # one int stands for a list of one
Floats: TypeAlias = "Sequence[float]"
Tensors: TypeAlias = "Sequence[Value]"
QuantizedTensors: TypeAlias = "Sequence[Quantized]"
Cells: TypeAlias = "Sequence[PackedCell | Packed]"
Indices: TypeAlias = "Sequence[Value | None]"

_Converter = Callable[[Any], Any]
_NO = object()


def _instance(*kinds: type) -> _Converter:
    return lambda item: item if isinstance(item, kinds) else _NO


def _size(item: Any) -> Any:
    if isinstance(item, Number):
        return item.value if item.value.dtype.kind == "i" else _NO
    return item if type(item) in (int, Sym) else _NO


def _is_dynamic_list(item: Any) -> bool:
    return isinstance(item, list) and len(item) > 0 and isinstance(item[0], DynamicList)


def _list_of(kind: str, or_one: bool = False, takes_none: bool = False) -> _Converter:
    def convert(items: Any) -> Any:
        if not isinstance(items, list | tuple):
            items = [items if or_one else _NO]
        converted = list(map(_converter((kind,), takes_none), items))
        return _NO if any(item is _NO for item in converted) else converted

    return convert


_CONVERTERS: dict[str, _Converter] = {
    "Any": lambda item: item,
    "bool": _instance(bool),
    "int": lambda item: item if type(item) is int else _NO,
    "float": lambda item: float(item) if isinstance(item, int | float) else _NO,
    "str": _instance(str),
    "DType": lambda item: dtype_of(item) if type(item) is int else _NO,
    "Scalar": _instance(*SCALARS),
    "Term": _instance(Value, *SCALARS),
    "Size": _size,
    "Sizes": _list_of("Size", or_one=True),
    "Ints": _list_of("int", or_one=True),
    "Floats": _list_of("float"),
    "Tensors": _list_of("Value"),
    "QuantizedTensors": _list_of("Quantized"),
    "Cells": _list_of("Cell"),
    "Cell": _instance(PackedCell, Packed),
    "Indices": _list_of("Value", takes_none=True),
    "DynamicList": lambda item: item[0] if _is_dynamic_list(item) and len(item) == 1 else _NO,
    "Items": lambda item: item if isinstance(item, list) and not _is_dynamic_list(item) else _NO,
    "List": _instance(list),
    "Entries": _instance(dict),
    "tuple[Any, ...]": _instance(tuple),
    **{
        kind.__name__: _instance(kind)
        for kind in (Value, Complex, Quantized, Packed, Device, EnumMember, Instance, Tensor)
    },
}


@cache
def _converter(kinds: tuple[str, ...], takes_none: bool = False) -> _Converter:
    choices = [_CONVERTERS[kind] for kind in kinds]
    if takes_none:
        choices.append(_instance(type(None)))

    def convert(item: Any) -> Any:
        for choice in choices:
            if (converted := choice(item)) is not _NO:
                return converted
        return _NO

    return choices[0] if len(choices) == 1 else convert


class Overload(Operator):
    def __init__(self, function: Callable[..., Any], memory: str | None) -> None:
        super().__init__(function)
        self.memory = memory  # how results share the first argument's memory; see `Table.__call__`

    def can_share_name_with(self, other: Overload) -> bool:
        return self.function is not other.function

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        """PyTorch may give any argument by name."""
        return {parameter.name: parameter for parameter in self.signature.inputs} | self.signature.attributes

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any] | None:
        """Every argument by name, or None if one is missing, left over or of the wrong kind."""
        parameters = self.parameters
        bound = dict(zip(parameters, args, strict=False))
        if len(args) > len(self.signature.inputs) or any(name in bound or name not in parameters for name in kwargs):
            return None
        bound |= kwargs
        if any(name not in bound and not parameter.has_default for name, parameter in parameters.items()):
            return None
        for name, item in bound.items():
            bound[name] = _converter(parameters[name].kinds, parameters[name].takes_none)(item)
            if bound[name] is _NO:
                return None
        return bound


class Table(OpTable[Overload]):
    def __call__(self, *names: str, memory: str | None = None) -> Callable[[Function], Function]:
        """Register an overload. `memory` describes results that are not new tensors laid out like the operands.

        "view" shares the first argument's memory, and "permuted" does so with strides in another order.
        "unviewable" and "strided" are views unless the strides force a copy (reshape, contiguous).
        "same" is the first argument itself whenever the function returns that. "dense" is new and contiguous.
        "suggested" is too, unless it has four or five axes, which may be channels-last.
        "shared" results may each share the memory of the operand in the same position.
        """
        return self.registers(names, lambda function: Overload(function, memory))

    def match(
        self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[Overload, dict[str, Any]] | None:
        """The first overload that takes these arguments, and the arguments by name."""
        for overload in self.versions(name):
            if (bound := overload.bind(args, kwargs)) is not None:
                return overload, bound
        return None


def no_overload(args: Sequence[Any], kwargs: Mapping[str, Any]) -> UnsupportedError:
    described = ", ".join([*map(_describe, args), *(f"{name}={_describe(item)}" for name, item in kwargs.items())])
    dynamic = any(isinstance(leaf, Sym | Number | DynamicList) for leaf in leaves([args, dict(kwargs)]))
    advice = "; pinning the sizes with --input may make them constant" if dynamic else ""
    return UnsupportedError(f"the arguments ({described}) are not supported{advice}")


def _describe(item: Any) -> str:
    if isinstance(item, list | tuple):
        return f"[{', '.join(dict.fromkeys(map(_describe, item)))}]"
    names = {
        Value: "Tensor",
        Quantized: "quantised Tensor",
        Sym: "run-time int",
        Number: "run-time number",
        DynamicList: "run-time list",
        type(None): "None",
    }
    return names.get(type(item), type(item).__name__)
