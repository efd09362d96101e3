"""Run an exported graph's nodes on the interpreter."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from nnferry.formats.torch.reader.control import CHECKS_NOTE, choose, repeat
from nnferry.formats.torch.reader.exported.document import STRIDED, expect, get, malformed, type_code, variant
from nnferry.formats.torch.reader.interpreter import Interpreter
from nnferry.formats.torch.reader.table import aten
from nnferry.formats.torch.reader.values import Device, Poison, Tensor, poison_in
from nnferry.ir import Value
from nnferry.ir.types import format_shape

_KEYWORD = 2
_MEMORY_FORMATS = {1: 0, 4: 1}  # where the file's number differs from PyTorch's: contiguous and preserved
_UNROLLED_ITERATIONS = 64
_PYTHON_OPERATORS = {
    "pow": "int_pow", "truediv": "div", "mod": "remainder", "and_": "__and__", "or_": "__or__", "lshift": "__lshift__",
    "rshift": "__rshift__", "pos": "sym_pos", "sym_not": "__not__", "not_": "__not__", "sym_int": "Int",
    "sym_float": "Float", "sym_max": "max", "sym_min": "min", "sym_sqrt": "sqrt", "_sym_sqrt": "sqrt",
}  # fmt: skip
_PLAIN = {"as_int": int, "as_bool": bool, "as_string": str}
_LISTS = {
    **{f"{tag}s": tag for tag in (*_PLAIN, "as_float", "as_tensor", "as_optional_tensor")},
    **{f"as_sym_{kind}s": f"as_sym_{kind}" for kind in ("int", "bool", "float")},
    **{"as_nested_tensors": "as_tensors", "as_int_lists": "as_ints", "as_float_lists": "as_floats"},
}


def names_in(argument: Any) -> Any:
    """The name that an input or output defines, a list of them, or None for a constant."""
    tag, content = variant(argument)
    if tag in _LISTS:
        return [names_in({_LISTS[tag]: item}) for item in expect(content, list, tag)]
    if tag in ("as_tensor", "as_custom_obj"):
        return get(content, "name", str)
    if tag.startswith(("as_sym_", "as_optional_")):
        return names_in(content)
    return expect(content, str, tag) if tag == "as_name" else None


class Frame:
    """One run of a graph."""

    def __init__(self, interpreter: Interpreter, graph: Any, outermost: bool = False) -> None:
        self._interpreter = interpreter
        self._graph = graph
        self._outermost = outermost
        self._declared = get(graph, "tensor_values", dict)
        self._values: dict[str, Any] = {}

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        inputs = get(self._graph, "inputs", list)
        if len(inputs) != len(arguments):
            raise malformed(f"a graph takes {len(inputs)} inputs but is given {len(arguments)}")
        for argument, item in zip(inputs, arguments, strict=True):
            if isinstance(name := names_in(argument), str):
                self._check(name, item)
                self._values[name] = item
        for node in get(self._graph, "nodes", list):
            self._node(node)
        return [self._argument(output) for output in get(self._graph, "outputs", list)]

    def _argument(self, argument: Any) -> Any:
        tag, content = variant(argument)
        if tag in _LISTS:
            return [self._argument({_LISTS[tag]: item}) for item in expect(content, list, tag)]
        if tag in _PLAIN:
            return expect(content, _PLAIN[tag], tag)
        if tag.startswith(("as_sym_", "as_optional_")):
            return self._argument(content)
        if tag in ("as_tensor", "as_custom_obj", "as_name"):
            if (name := names_in(argument)) not in self._values:
                raise malformed(f"{name} is used before it is defined")
            return self._values[name]
        match tag, content:
            case "as_float", float() | int() | "Infinity" | "-Infinity" | "NaN":
                return float(content)
            case "as_none", _:
                return None
            case "as_scalar_type", _:
                return type_code(content)
            case "as_memory_format", int():
                return _MEMORY_FORMATS.get(content, content)
            case "as_layout", _:
                return 0 if content == STRIDED else 1
            case "as_device", _:
                return Device()
            case "as_graph", _:
                return _Subgraph(self._interpreter, get(content, "graph", dict))
        return self._interpreter.refuse(f"an argument of kind {tag[:40]} is not supported")

    def _node(self, node: Any) -> None:
        interpreter = self._interpreter
        target = get(node, "target", str)
        outputs = [names_in(output) for output in get(node, "outputs", list)]
        label = next((name for name in (node.get("name"), *outputs) if isinstance(name, str)), "")
        interpreter.b.source = f"{label} ({target.removeprefix('torch.ops.')})"
        interpreter.step()
        inputs = get(node, "inputs", list)
        arguments = [self._argument(get(item, "arg", dict)) for item in inputs]
        name = _operator_name(target)
        if name.startswith("higher_order::"):
            result = _higher_order(interpreter, name, arguments)
            result = result[0] if isinstance(result, list) and len(outputs) == len(result) == 1 else result
        else:
            if name == "_assert_async":
                interpreter.b.note(CHECKS_NOTE)
            count = _positional_count(name, inputs)
            keywords = [get(item, "name", str) for item in inputs[count:]]
            result = interpreter.call(name, arguments[:count], dict(zip(keywords, arguments[count:], strict=True)))
        self._define(outputs[0] if len(outputs) == 1 else outputs, result)

    def _define(self, names: Any, result: Any) -> None:
        if isinstance(names, str):
            self._check(names, result)
            self._values[names] = self._interpreter.name(result, names) if self._outermost else result
        elif names:
            items = [result] * len(names) if isinstance(result, Poison) else result
            if not isinstance(items, list | tuple) or len(items) != len(names):
                raise malformed(f"{self._interpreter.b.source} does not give {len(names)} results")
            for name, item in zip(names, items, strict=True):
                self._define(name, item)

    def _check(self, name: str, item: Any) -> None:
        """The file declares every tensor's shape, which guards against damage and against our own misreading."""
        content = item.storage.content if isinstance(item, Tensor) else None
        if name in self._declared and isinstance(content, Value) and not self._interpreter.cuts:
            sizes = [variant(size)[1] for size in get(self._declared[name], "sizes", list)]
            pairs = zip(sizes, content.shape, strict=False)
            if len(sizes) != content.rank or any(type(a) is type(b) is int and a != b for a, b in pairs):
                declared = format_shape([size if isinstance(size, int) else "?" for size in sizes])
                raise malformed(f"{name} is declared as {declared} but comes out as {format_shape(content.shape)}")


def _operator_name(target: str) -> str:
    if found := re.match(r"torch\.ops\.(\w+)\.(\w+)", target):
        return found[2] if found[1] == "aten" else f"{found[1]}::{found[2]}"
    name = target.rpartition(".")[2]
    return _PYTHON_OPERATORS.get(name, name)


def _positional_count(name: str, inputs: list[Any]) -> int:
    if all(item.get("kind") for item in inputs):
        return sum(item["kind"] != _KEYWORD for item in inputs)
    # Before PyTorch 2.6, arguments had only their names.
    known = {each for overload in aten.versions(name.rstrip("_")) for each in list(overload.parameters)[1:]}
    known |= {"device", "layout", "pin_memory", "non_blocking", "memory_format"}
    return max((index + 1 for index, item in enumerate(inputs) if get(item, "name", str) not in known), default=0)


class _Subgraph:
    def __init__(self, interpreter: Interpreter, graph: Any) -> None:
        self._interpreter = interpreter
        self._graph = graph

    def __call__(self, arguments: Sequence[Any]) -> list[Any]:
        return Frame(self._interpreter, self._graph).run(arguments)


def _higher_order(interpreter: Interpreter, name: str, arguments: list[Any]) -> Any:
    box: dict[str, Any] = interpreter.heap.new({})

    def store(results: list[Any]) -> None:
        interpreter.heap.put(box, "results", tuple(results))

    match name.removeprefix("higher_order::"), arguments:
        case "wrap_with_set_grad_enabled", [_, _Subgraph() as body, *operands]:
            return body(operands)
        case "wrap_with_autocast", [_, _, enabled, _, _Subgraph() as body, *operands]:
            if enabled:
                interpreter.b.note("autocast regions are computed at their inputs' full precision")
            return body(operands)
        case "cond", [condition, _Subgraph() as then, _Subgraph() as otherwise, list(operands)]:
            choose(interpreter, condition, lambda: store(then(operands)), lambda: store(otherwise(operands)))
        case "while_loop", [_Subgraph() as test, _Subgraph() as body, list(carried), list(extra)]:
            store(carried)

            def operands_now() -> list[Any]:
                return [*interpreter.known(box["results"]), *extra]

            def condition() -> Any:
                return next(iter(test(operands_now())), None)

            repeat(interpreter, condition, lambda: store(body(operands_now())), unroll=_UNROLLED_ITERATIONS)
        case _:
            refused = interpreter.refuse(f"{name}: this operator is not supported")
            interpreter.unknown |= refused.causes
            return poison_in([refused, arguments])
    return list(box["results"]) if isinstance(box["results"], tuple) else box["results"]
