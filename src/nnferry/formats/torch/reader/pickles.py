"""Unpickle to inert records. Nothing is imported or called by name: a name off the allow-list is refused."""

from __future__ import annotations

import pickletools
from collections.abc import Callable, Iterator
from typing import Any

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.formats.torch.reader.tensors import TYPE_NAMES, StoredTensor
from nnferry.formats.torch.reader.values import Device, EnumMember, Instance
from nnferry.support.record import Record
from nnferry.wire.zip import Archive

MAX_INSTRUCTIONS = 2_000_000
_SCRIPT_CLASSES = "__torch__."
_STORAGE_KINDS = (
    "Byte", "Char", "Short", "Int", "Long", "Half", "Float", "Double",
    "ComplexHalf", "ComplexFloat", "ComplexDouble", "Bool", "QInt8", "QUInt8", "QInt32", "BFloat16",
    "QUInt4x2",
)  # fmt: skip
_STORAGES = {f"torch.{kind}Storage": code for code, kind in enumerate(_STORAGE_KINDS)}
_CONSTANTS = {f"torch.{name}": code for code, name in enumerate(TYPE_NAMES)} | {
    f"torch.per_{unit}_{scheme}": 0
    for unit in ("tensor", "channel")
    for scheme in ("affine", "symmetric", "affine_float_qparams")
}
_LITERALS = frozenset(
    ("BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT", "BINUNICODE", "SHORT_BINUNICODE", "SHORT_BINSTRING")
)
_FRESH: dict[str, Callable[[], Any]] = {
    "NONE": lambda: None,
    "NEWTRUE": lambda: True,
    "NEWFALSE": lambda: False,
    "EMPTY_LIST": list,
    "EMPTY_DICT": dict,
    "EMPTY_TUPLE": tuple,
}
_FUNCTIONS = {
    **{f"torch._utils._rebuild_tensor{suffix}": "tensor" for suffix in ("", "_v2")},
    **{f"torch.jit._pickle.build_{kind}list": "first" for kind in ("int", "double", "bool", "tensor")},
    "torch.jit._pickle.restore_type_tag": "first",
    "torch._utils._rebuild_parameter": "first",
    "torch._utils._rebuild_qtensor": "quantized",
    "collections.OrderedDict": "dict",
    "torch.device": "device",
}


class _Name(Record):
    text: str


class _Storage(Record):
    member: str
    code: int


def unpickle(archive: Archive, name: str) -> Any:
    """The content of `name`.pkl, whose tensors' bytes are in the folder `name`."""
    return _Unpickler(archive, name).load()


class _Unpickler:
    def __init__(self, archive: Archive, name: str) -> None:
        self._archive = archive
        self._name = name
        self._stack: list[Any] = []
        self._marks: list[int] = []
        self._memo: dict[int, Any] = {}

    def load(self) -> Any:
        for count, (operation, argument) in enumerate(self._instructions()):
            if count > MAX_INSTRUCTIONS:
                raise UnsupportedError(f"{self._name}.pkl is past the limit of {MAX_INSTRUCTIONS} pickle instructions")
            self._step(operation, argument)
        return self._take(1)[0]

    def _instructions(self) -> Iterator[tuple[str, Any]]:
        data = self._archive.read(f"{self._name}.pkl")
        try:
            for operation, argument, _ in pickletools.genops(data):
                yield operation.name, argument
        except (ValueError, OverflowError) as error:
            raise self._damaged("is not a whole pickle") from error

    def _damaged(self, problem: str) -> InvalidModelError:
        return self._archive.damaged(f"{self._name}.pkl {problem}")

    def _take(self, count: int | None = None) -> list[Any]:
        """The top items, or all since the last mark."""
        if count is None and not self._marks:
            raise self._damaged("takes more than its stack holds")
        start = self._marks.pop() if count is None else len(self._stack) - count
        if not 0 <= start <= len(self._stack):
            raise self._damaged("takes more than its stack holds")
        taken, self._stack[start:] = self._stack[start:], []
        return taken

    def _top(self, kind: type = object) -> Any:
        if not self._stack or not isinstance(self._stack[-1], kind):
            raise self._damaged(f"expects a {kind.__name__} that is not there")
        return self._stack[-1]

    def _step(self, operation: str, argument: Any) -> None:
        push = self._stack.append
        match operation:
            case _ if operation in _LITERALS:
                push(argument)
            case _ if operation in _FRESH:
                push(_FRESH[operation]())
            case "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                self._memo[len(self._memo) if argument is None else argument] = self._top()
            case "BINGET" | "LONG_BINGET" if argument in self._memo:
                push(self._memo[argument])
            case "MARK":
                self._marks.append(len(self._stack))
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                push(tuple(self._take(int(operation[5:] or 0) or None)))
            case "APPEND" | "APPENDS":
                items = self._take(1 if operation == "APPEND" else None)
                self._top(list).extend(items)
            case "SETITEM" | "SETITEMS":
                self._set_items(self._take(2 if operation == "SETITEM" else None))
            case "GLOBAL":
                push(self._allowed(argument.replace(" ", ".")))
            case "STACK_GLOBAL":
                push(self._allowed(".".join(part if isinstance(part, str) else "?" for part in self._take(2))))
            case "REDUCE" | "NEWOBJ":
                push(self._construct(operation, *self._take(2)))
            case "BUILD":
                self._build(self._take(1)[0])
            case "BINPERSID":
                push(self._storage(self._take(1)[0]))
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _:
                raise self._damaged(f"has an instruction {operation} that PyTorch would not write there")

    def _set_items(self, items: list[Any]) -> None:
        if len(items) % 2 or not all(isinstance(key, str | int | float) for key in items[::2]):
            raise self._damaged("has a dict whose keys are not plain")
        self._top(dict).update(zip(items[::2], items[1::2], strict=True))

    def _allowed(self, name: str) -> Any:
        if name in _CONSTANTS:
            return _CONSTANTS[name]
        if name in _FUNCTIONS or name in _STORAGES or name.startswith(_SCRIPT_CLASSES):
            return _Name(name)
        raise UnsupportedError(
            f"{self._archive.label}: {self._name}.pkl names {name[:100]!r}, which is not on the allow-list. "
            "nnferry never runs code from a model file"
        )

    def _construct(self, operation: str, callee: Any, arguments: Any) -> Any:
        name = callee.text if isinstance(callee, _Name) else ""
        if name.startswith(_SCRIPT_CLASSES):
            if operation == "NEWOBJ":
                return Instance(name)
            if isinstance(arguments, int | float | str):
                return EnumMember(name, arguments)
        match _FUNCTIONS.get(name), arguments:
            case "tensor", (_Storage(member, code), offset, shape, strides, *_):
                return StoredTensor.checked(self._archive, member, code, offset, shape, strides)
            case "first", (first, *_):
                return first
            case "dict", ():
                return {}
            case "device", _:
                return Device()
            case "quantized", (_Storage(member, code), offset, shape, strides, scheme, *_):
                return StoredTensor.checked(self._archive, member, code, offset, shape, strides).quantized(scheme)
        raise self._damaged(f"calls {name or 'something'} with the wrong arguments")

    def _build(self, state: Any) -> None:
        target = self._top()
        if isinstance(target, Instance):
            target.state = state
        elif not isinstance(target, dict):  # a state_dict carries version metadata this way
            raise self._damaged("sets the state of something that has none")

    def _storage(self, reference: Any) -> _Storage:
        match reference:
            case ("storage", _Name(kind), str(key), *_) if kind in _STORAGES:
                return _Storage(f"{self._name}/{key}", _STORAGES[kind])
        raise self._damaged("has a malformed reference to tensor data")
