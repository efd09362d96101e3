"""Checked access to a program's JSON, its size expressions and its stored tensors."""

from __future__ import annotations

import ast
import functools
import json
import operator
from collections.abc import Callable
from typing import Any

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.formats.torch.reader.pickles import unpickle
from nnferry.formats.torch.reader.tensors import BFLOAT16, StoredTensor
from nnferry.ir import Dim, dims
from nnferry.wire.zip import Archive

STRIDED = 7
_SERIALIZED_BFLOAT16 = 13
_LONGEST_EXPRESSION = 2000
_FOLDS: dict[object, Callable[[Dim, Dim], Dim]] = {
    **dict.fromkeys(("Add", ast.Add), operator.add),
    **dict.fromkeys(("Mul", ast.Mult), operator.mul),
    **dict.fromkeys(("FloorDiv", ast.FloorDiv), operator.floordiv),
    ast.Sub: operator.sub,
    "Max": dims.maximum,
    "Min": dims.minimum,
}


def malformed(problem: str) -> InvalidModelError:
    return InvalidModelError(f"the exported program is malformed: {problem}")


def load_json(archive: Archive, name: str) -> Any:
    try:
        return json.loads(archive.read(name))
    except ValueError as error:
        raise archive.damaged(f"{name} is not valid JSON") from error


def expect(item: Any, kind: type, what: str) -> Any:
    if not isinstance(item, kind):
        raise malformed(f"{what} is missing, or is not of type {kind.__name__}")
    return item


def get(record: Any, key: str, kind: type) -> Any:
    return expect(record.get(key) if isinstance(record, dict) else None, kind, repr(key))


def variant(record: Any) -> tuple[str, Any]:
    """The one field that is set in a union."""
    match expect(record, dict, "an argument"):
        case {"$type": str(tag), "$value": content}:
            return tag, content
    fields = [(tag, content) for tag, content in record.items() if content is not None]
    if len(fields) != 1:
        raise malformed(f"a union has {len(fields)} fields set")
    return fields[0]


def type_code(serialized: Any) -> int:
    """PyTorch's own number for an element type: the format counts from 1, and has no quantised types."""
    if serialized == _SERIALIZED_BFLOAT16:
        return BFLOAT16
    code = int(expect(serialized, int, "a type")) - 1
    # Later types are numbered differently, so they are moved past every code that nnferry reads.
    return code + 100 if serialized > _SERIALIZED_BFLOAT16 else code


def parse_size(size: Any, symbol: Callable[[str], Dim]) -> Dim:
    """A size, which may be an expression in SymPy's notation. One that has no polynomial form is unknown."""
    tag, content = variant(size)
    if tag == "as_int":
        return int(expect(content, int, "a size"))
    text = get(content, "expr_str", str)
    if len(text) > _LONGEST_EXPRESSION:
        return dims.fresh()
    try:
        return _evaluate(ast.parse(text, mode="eval").body, symbol)
    except (SyntaxError, ValueError, MemoryError):
        raise malformed(f"{text[:80]!r} is not a size expression") from None


def _evaluate(node: ast.expr, symbol: Callable[[str], Dim]) -> Dim:
    match node:
        case ast.Constant(int(number)):
            return number
        case ast.Name(name) | ast.Call(ast.Name("Symbol"), [ast.Constant(str(name))]):
            return symbol(name)
        case ast.UnaryOp(ast.USub(), operand):
            return -_evaluate(operand, symbol)
        case ast.Call(ast.Name("Integer"), [operand]):
            return _evaluate(operand, symbol)
        case ast.BinOp(left, op, right):
            return _fold(type(op), [_evaluate(left, symbol), _evaluate(right, symbol)])
        case ast.Call(ast.Name(function), [_, *_] as operands):
            return _fold(function, [_evaluate(operand, symbol) for operand in operands])
    raise ValueError


def _fold(function: object, operands: list[Dim]) -> Dim:
    def combine(x: Dim, y: Dim) -> Dim:
        undefined = function not in _FOLDS or (_FOLDS[function] is operator.floordiv and y == 0)
        if undefined:
            return dims.fresh()
        result = _FOLDS[function](x, y)
        return dims.fresh() if dims.is_unwieldy(result) else result

    return functools.reduce(combine, operands) if function in _FOLDS else dims.fresh()


def stored_tensors(archive: Archive, model: str) -> dict[str, Any]:
    """Parameters, buffers and constants by name, from any of the layouts that PyTorch has used."""
    found: dict[str, Any] = {}
    for kind, legacy in (("weights", "serialized_state_dict"), ("constants", "serialized_constants")):
        config = f"data/{kind}/{model}_{kind}_config.json"
        if config in archive:
            for name, payload in get(load_json(archive, config), "config", dict).items():
                found[name] = _payload(archive, f"data/{kind}/{get(payload, 'path_name', str)}", payload)
        for member in (f"data/{kind}/{model}.pt", f"{legacy}.pt", f"{legacy}.json"):
            if member in archive and archive.view(member):
                found |= expect(_nested(archive, member), dict, member)
    return found


def _nested(archive: Archive, member: str) -> Any:
    return unpickle(Archive(archive.view(member), f"{archive.label}/{member}"), "data")


def _payload(archive: Archive, member: str, payload: dict[str, Any]) -> Any:
    meta = payload.get("tensor_meta")
    if meta is None:
        return None  # a custom object, which is refused if it is used
    if payload.get("use_pickle"):
        return _nested(archive, member)
    if get(meta, "layout", int) != STRIDED:
        raise UnsupportedError(f"{member} is a sparse tensor, which is not supported")
    shape, strides = ([variant(size)[1] for size in get(meta, key, list)] for key in ("sizes", "strides"))
    offset = variant(meta.get("storage_offset"))[1]
    return StoredTensor.checked(archive, member, type_code(meta.get("dtype")), offset, shape, strides)
