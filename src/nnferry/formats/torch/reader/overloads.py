"""Tables of operators. A function's signature is one overload: its annotations say which arguments it takes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias, TypeVar

from nnferry.errors import UnsupportedError
from nnferry.formats.torch.reader.tensors import dtype_of
from nnferry.formats.torch.reader.values import (
    SCALARS,
    Device,
    DynamicList,
    EnumMember,
    Instance,
    Number,
    Tensor,
    leaves,
)
from nnferry.frontend.composites.complex_numbers import Complex
from nnferry.ir import Sym, Value

Scalar: TypeAlias = "bool | int | float | Sym | Number"
Term: TypeAlias = "Value | Scalar"
Size: TypeAlias = "int | Sym | Value"  # an integer that may be known only at run time
Sizes: TypeAlias = "Sequence[Size]"
Ints: TypeAlias = "Sequence[int]"  # one int stands for a list of one
Floats: TypeAlias = "Sequence[float]"
Tensors: TypeAlias = "Sequence[Value]"
Indices: TypeAlias = "Sequence[Value | None]"

Function = TypeVar("Function", bound=Callable[..., Any])
_Converter = Callable[[Any], Any]
_NO = object()


def _instance(*kinds: type) -> _Converter:
    return lambda item: item if isinstance(item, kinds) else _NO


def _size(item: Any) -> Any:
    if isinstance(item, Number):
        return item.value if item.value.dtype.kind == "i" else _NO
    return item if type(item) in (int, Sym) else _NO


def _list_of(annotation: str, or_one: bool = False) -> _Converter:
    def convert(items: Any) -> Any:
        if not isinstance(items, list | tuple):
            items = [items if or_one else _NO]
        converted = list(map(_converter(annotation), items))
        return _NO if any(item is _NO for item in converted) else converted

    return convert


_CONVERTERS: dict[str, _Converter] = {
    "Any": lambda item: item,
    "None": _instance(type(None)),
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
    "Indices": _list_of("Value | None"),
    "DynamicList": lambda item: (
        item[0] if isinstance(item, list) and len(item) == 1 and isinstance(item[0], DynamicList) else _NO
    ),
    "Items": lambda item: item if isinstance(item, list) and not (item and isinstance(item[0], DynamicList)) else _NO,
    "List": _instance(list),
    "Entries": _instance(dict),
    "tuple[Any, ...]": _instance(tuple),
    **{kind.__name__: _instance(kind) for kind in (Value, Complex, Device, EnumMember, Instance, Tensor)},
}


@cache
def _converter(annotation: str) -> _Converter:
    choices = [_CONVERTERS[part] for part in annotation.split(" | ")]

    def convert(item: Any) -> Any:
        for choice in choices:
            if (converted := choice(item)) is not _NO:
                return converted
        return _NO

    return choices[0] if len(choices) == 1 else convert


@dataclass(frozen=True)
class Overload:
    function: Callable[..., Any]
    memory: str | None  # how results share the first argument's memory; see `Table.__call__`

    @property
    def parameters(self) -> tuple[str, ...]:
        code = self.function.__code__
        return code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any] | None:
        """Every argument by name, or None if one is missing, left over or of the wrong kind."""
        function, names = self.function, self.parameters
        positional = function.__code__.co_argcount - 1
        if len(args) > positional or any(name not in names[len(args) :] for name in kwargs):
            return None
        bound = dict(zip(names, args, strict=False)) | dict(kwargs)
        if any(name not in bound for name in names[: positional - len(function.__defaults__ or ())]):
            return None
        if any(name not in bound and name not in (function.__kwdefaults__ or ()) for name in names[positional:]):
            return None
        for name, item in bound.items():
            bound[name] = _converter(function.__annotations__[name])(item)
            if bound[name] is _NO:
                return None
        return bound


class Table:
    def __init__(self) -> None:
        self.overloads: dict[str, list[Overload]] = {}

    def __contains__(self, name: str) -> bool:
        return name in self.overloads

    def __call__(self, *names: str, memory: str | None = None) -> Callable[[Function], Function]:
        """Register an overload. `memory` describes results that are not new tensors laid out like the operands.

        "view" shares the first argument's memory, and "permuted" does so with strides in another order.
        "unviewable" and "strided" are views unless the strides force a copy (reshape, contiguous).
        "same" is the first argument itself whenever the function returns that. "dense" is new and contiguous.
        "shared" results may each share the memory of the operand in the same position.
        """

        def register(function: Function) -> Function:
            for name in names:
                self.overloads.setdefault(name, []).append(Overload(function, memory))
            return function

        return register

    def find(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Overload, dict[str, Any]] | None:
        for overload in self.overloads.get(name, ()):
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
        Sym: "run-time int",
        Number: "run-time number",
        DynamicList: "run-time list",
        type(None): "None",
    }
    return names.get(type(item), type(item).__name__)
