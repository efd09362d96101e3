"""A partial evaluator: it walks the syntax trees, computes what is known, and builds the graph of the rest."""

from __future__ import annotations

import ast
import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from nnferry.formats.torch.reader.control import CHECKS_NOTE, MAX_ITERATIONS, choose, repeat, too_long, truth
from nnferry.formats.torch.reader.heap import MISSING
from nnferry.formats.torch.reader.interpreter import Interpreter
from nnferry.formats.torch.reader.packed import Packed
from nnferry.formats.torch.reader.script.code import (
    ESCAPE,
    Class,
    Code,
    dotted,
    invalid,
    type_parts,
    unsupported_syntax,
)
from nnferry.formats.torch.reader.script.operators import apply_operator, is_instance
from nnferry.formats.torch.reader.values import EnumMember, Fields, Instance, Number, Poison, Tensor, Uninitialized
from nnferry.ir import Value

Variables = dict[str, Any]
_WRAPPING_NUMBERS = ("add", "sub", "mul", "div")
_NAMED_CONSTANTS = {"inf": math.inf, "nan": math.nan}
_CONVERSIONS = {"int": "Int", "float": "Float", "bool": "Bool", "str": "str", "print": "prim::Print", "len": "len"}
_IMPLICIT = {"int": "Int", "float": "Float", "number": "item"}


class Evaluator:
    def __init__(self, interpreter: Interpreter, code: Code, constants: Sequence[Any], version: int) -> None:
        self._interpreter = interpreter
        self._code = code
        self._constants = constants
        self._version = version
        self._module = "forward"
        self._uses: Counter[str] = Counter()
        self._seen: set[ast.stmt] = set()

    def call_method(self, instance: Any, name: str, args: Sequence[Any] = (), kwargs: Variables | None = None) -> Any:
        if isinstance(instance, Poison):
            return instance
        if isinstance(instance, Packed) and name == "unpack":
            return self._operator("quantized::linear_unpack", [instance])
        owner = self._code.find_class(instance.class_name) if isinstance(instance, Instance) else None
        if owner is None or name not in owner.methods:
            kind = instance.class_name if isinstance(instance, Instance) else type(instance).__name__
            refused = self._interpreter.refuse(f"the method {name} of {kind} has no code in the file")
            return self._interpreter.known(refused)
        outer = self._module
        self._module = instance.path or self._module
        try:
            return self.call_function(owner.methods[name], [instance, *args], kwargs)
        finally:
            self._module = outer

    def call_function(
        self, function: ast.FunctionDef, args: Sequence[Any], kwargs: Variables | None = None, outer: Any = ()
    ) -> Any:
        names = [parameter.arg for parameter in (*function.args.args, *function.args.kwonlyargs)]
        defaults = dict(zip(reversed(function.args.args), reversed(function.args.defaults), strict=False))
        variables = dict(zip(names, args, strict=False)) | (kwargs or {})
        for parameter, default in defaults.items():
            if parameter.arg not in variables:
                variables[parameter.arg] = self.evaluate(default, {})
        if len(args) > len(names) or set(variables) != set(names):
            raise invalid(f"{function.name} is called with the wrong arguments")
        variables = self._interpreter.heap.new(dict(outer) | variables)
        *statements, last = function.body
        self._run(statements if isinstance(last, ast.Return) else function.body, variables)
        return self.evaluate(last.value, variables) if isinstance(last, ast.Return) and last.value else None

    def _run(self, statements: Sequence[ast.stmt], variables: Variables) -> None:
        for statement in statements:
            if statement in self._seen:
                self._interpreter.step()
            self._seen.add(statement)
            self._statement(statement, variables)

    def _statement(self, statement: ast.stmt, variables: Variables) -> None:
        interpreter = self._interpreter
        match statement:
            case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
                self._assign(target, self.evaluate(value, variables), variables)
            case ast.Expr(value):
                self.evaluate(value, variables)
            case ast.If(test, then, otherwise):
                self._if(self.evaluate(test, variables), then, otherwise, variables)
            case ast.For(ast.Name(name), ast.Call(ast.Name("range"), [count]), body, []):
                self._for(name, interpreter.known(self.evaluate(count, variables)), body, variables)
            case ast.While(test, body, []):
                repeat(interpreter, lambda: self.evaluate(test, variables), lambda: self._iterate(body, variables))
            case ast.With(items, body):
                self._with(items, body, variables)
            case ast.FunctionDef(name):
                interpreter.heap.put(variables, name, partial(self._call_closure, statement, variables))
            case ast.Pass():
                pass
            case _:
                raise unsupported_syntax(statement)

    def _with(self, items: list[ast.withitem], body: list[ast.stmt], variables: Variables) -> None:
        managers = [self.evaluate(item.context_expr, variables) for item in items]
        for item, manager in zip(items, managers, strict=True):
            entered = self.call_method(manager, "__enter__")
            if item.optional_vars is not None:
                self._assign(item.optional_vars, entered, variables)
        self._run(body, variables)
        for manager in reversed(managers):
            self.call_method(manager, "__exit__", [None] * 3)

    def _call_closure(self, function: ast.FunctionDef, outer: Variables, args: list[Any], kwargs: Variables) -> Any:
        return self.call_function(function, args, kwargs, outer)

    def _if(self, condition: Any, then: list[ast.stmt], otherwise: list[ast.stmt], variables: Variables) -> None:
        flag = condition if isinstance(condition, Poison) else truth(self._interpreter, condition)
        if not isinstance(flag, bool) and _raises(then) != _raises(otherwise):
            self._interpreter.b.note(CHECKS_NOTE)
            flag = _raises(otherwise)
        choose(self._interpreter, flag, lambda: self._run(then, variables), lambda: self._run(otherwise, variables))

    def _for(self, name: str, count: Any, body: list[ast.stmt], variables: Variables) -> None:
        interpreter = self._interpreter
        if isinstance(count, int) and count > MAX_ITERATIONS:
            raise too_long(interpreter)
        counter: Variables = interpreter.heap.new({"index": 0})

        def iterate() -> None:
            self._iterate(body, variables, {name: counter["index"]})
            interpreter.heap.put(counter, "index", interpreter.call("add", [counter["index"], 1]))

        repeat(interpreter, lambda: interpreter.call("lt", [counter["index"], count]), iterate)

    def _iterate(self, body: list[ast.stmt], variables: Variables, extra: Variables | None = None) -> None:
        """One pass of a loop. Its own variables end with it, so that no later loop has to carry them."""
        heap = self._interpreter.heap
        count = len(variables)
        self._interpreter.step()
        for name, item in (extra or {}).items():
            heap.put(variables, name, item)
        self._run(body, variables)
        while len(variables) > count:
            heap.put(variables, next(reversed(variables)), MISSING)

    def _assign(self, target: ast.expr, item: Any, variables: Variables) -> None:
        heap = self._interpreter.heap
        match target:
            case ast.Name(name):
                heap.put(variables, name, item)
            case ast.Tuple(targets):
                for part, each in zip(targets, self._unpack(item, len(targets)), strict=True):
                    self._assign(part, each, variables)
            case ast.Attribute(owner, name):
                instance = self._interpreter.known(self.evaluate(owner, variables))
                if not isinstance(instance, Instance):
                    raise invalid(f"{ast.unparse(target)} is not an object's attribute")
                heap.put(instance.attributes, name.removeprefix(ESCAPE), item)
            case _:
                raise unsupported_syntax(target)

    def _unpack(self, item: Any, count: int) -> Sequence[Any]:
        if isinstance(item, Poison | Uninitialized):
            return [item] * count
        if isinstance(item, list):  # its length may be known only at run time
            if (length := self._operator("len", [item])) != count and isinstance(length, int):
                raise invalid(f"{self._interpreter.b.source}: {length} items cannot fill {count} variables")
            return [self._operator("__getitem__", [item, index]) for index in range(count)]
        if not isinstance(item, tuple) or len(item) != count:
            raise invalid(f"{self._interpreter.b.source} does not give {count} results")
        return item

    def evaluate(self, node: ast.expr, variables: Variables) -> Any:
        match node:
            case ast.Name(name) if name in variables or name in _NAMED_CONSTANTS:
                return variables[name] if name in variables else _NAMED_CONSTANTS[name]
            case ast.Name(name):
                raise invalid(f"{name} is used before it is defined")
            case ast.Constant(None | bool() | float() | str() as constant):
                return constant
            case ast.Constant(int(constant)) if constant <= 2**63:
                return constant
            case ast.Call():
                return self._call(node, variables)
            case ast.Attribute(owner, name):
                path = dotted(node) or ""
                if path.startswith(("__torch__.", "CONSTANTS.")) and path.partition(".")[0] not in variables:
                    return self._global(path)
                return self._attribute(self.evaluate(owner, variables), name.removeprefix(ESCAPE))
            case ast.List(items):
                return self._interpreter.heap.new([self.evaluate(item, variables) for item in items])
            case ast.Tuple(items):
                return tuple(self.evaluate(item, variables) for item in items)
            case ast.Dict(keys, items) if None not in keys:
                pairs = zip(filter(None, keys), items, strict=True)
                return self._operator("dict", [[tuple(self.evaluate(x, variables) for x in pair) for pair in pairs]])
            case ast.UnaryOp(ast.USub(), operand):
                return self._interpreter.call("neg", [self.evaluate(operand, variables)])
            case ast.Subscript(owner, index):
                return self._operator("__getitem__", [self.evaluate(each, variables) for each in (owner, index)])
        raise unsupported_syntax(node)

    def _global(self, path: str) -> Any:
        parent, _, member = path.rpartition(".")
        if parent == "CONSTANTS":
            index = int(member[1:]) if member[1:].isdecimal() and len(member) < 10 else len(self._constants)
            if index >= len(self._constants):
                raise invalid(f"there is no constant {member}")
            return self._constants[index]
        found = self._code.find(path)
        if isinstance(found, ast.FunctionDef):
            return partial(self.call_function, found)
        if found is not None:
            return partial(self._named_tuple, found)
        if member == "__new__":
            return lambda args, kwargs: self._new(parent)
        owner = self._code.find_class(parent)
        if owner is not None and owner.base == "Enum" and member in owner.constants:
            return EnumMember(parent, self.evaluate(owner.constants[member], {}))
        if owner is not None and member in owner.methods:
            return partial(self.call_function, owner.methods[member])
        return self._interpreter.refuse(f"{path} has no code in the file")

    def _new(self, class_name: str) -> Instance:
        return Instance(class_name, self._interpreter.heap.new({}))

    def _named_tuple(self, owner: Class, args: list[Any], kwargs: Variables) -> Fields:
        if owner.base != "NamedTuple" or len(args) != len(owner.fields) or kwargs:
            raise invalid(f"{owner.name} cannot be called like this")
        fields = Fields(args)
        fields.names = tuple(owner.fields)
        return fields

    def _attribute(self, owner: Any, name: Any) -> Any:
        if isinstance(owner, Instance) and isinstance(name, str):
            if name in owner.attributes:
                return owner.attributes[name]
            if (found := self._code.find_class(owner.class_name)) is not None and name in found.constants:
                return self.evaluate(found.constants[name], {})
        if isinstance(owner, Fields) and name in owner.names:
            return owner[owner.names.index(name)]
        if isinstance(owner, EnumMember) and name == "value":
            return owner.value
        if isinstance(owner, Poison | Uninitialized):
            return owner
        raise invalid(f"{self._module}: there is no attribute {name}")

    def _call(self, node: ast.Call, variables: Variables) -> Any:
        path = dotted(node.func) or ""
        root, _, member = path.partition(".")
        if root not in variables and not member and (special := self._special(root, node.args, variables)):
            return special()
        args = [] if member.endswith(".__new__") else [self.evaluate(argument, variables) for argument in node.args]
        kwargs = {str(keyword.arg): self.evaluate(keyword.value, variables) for keyword in node.keywords}
        if root not in variables:
            if root in ("torch", "ops") and member:
                name = member.removeprefix("aten.").removeprefix("prim.").replace(".", "::")
                if name in _WRAPPING_NUMBERS and len(args) > 1 and _is_constant(node.args[1]):
                    args[1] = self._unwrapped(args[1])
                return self._operator(name, args, kwargs)
            if path in _CONVERSIONS:
                return self._operator(_CONVERSIONS[path], args, kwargs)
        if isinstance(node.func, ast.Attribute) and root != "__torch__":
            owner = self.evaluate(node.func.value, variables)
            if node.func.attr == "tolist" and isinstance(owner, Tensor):
                return self._operator("tolist", [owner])
            return self.call_method(owner, node.func.attr, args, kwargs)
        return self._apply(self.evaluate(node.func, variables), args, kwargs)

    def _unwrapped(self, constant: Any) -> Any:
        """A trace saves a Python number as a 64-bit tensor. PyTorch makes it a number again, which promotes less."""
        value = self._interpreter.read(constant)
        return value.scalar() if isinstance(value, Value) and value.is_constant and not value.rank else constant

    def _apply(self, callee: Any, args: list[Any], kwargs: Variables) -> Any:
        self._interpreter.step()
        if not callable(self._interpreter.known(callee)):
            raise invalid(f"{self._module}: a {type(callee).__name__} cannot be called")
        return callee(args, kwargs)

    def _special(self, name: str, args: list[ast.expr], variables: Variables) -> Callable[[], Any] | None:
        """The built-in functions that take types, or that act on the program itself."""
        value = partial(self.evaluate, variables=variables)
        match name, args:
            case "annotate", [annotation, operand]:
                return lambda: self._annotate(type_parts(annotation)[0], value(operand))
            case "unchecked_cast", [_, operand]:
                return lambda: value(operand)
            case "uninitialized", [_]:
                return Uninitialized
            case "isinstance", [operand, annotation]:
                return lambda: is_instance(self._interpreter.known(value(operand)), annotation)
            case "getattr", [owner, attribute]:
                return lambda: self._attribute(value(owner), value(attribute))
            case "fork" | "awaitable", [function, *rest]:
                return lambda: self._apply(value(function), list(map(value, rest)), {})
        return None

    def _annotate(self, type_name: str, item: Any) -> Any:
        if type_name in _IMPLICIT and isinstance(item, Tensor | Number):
            return self._operator(_IMPLICIT[type_name], [item]) if isinstance(item, Tensor) else item
        return item

    def _operator(self, name: str, args: list[Any], kwargs: Variables | None = None) -> Any:
        interpreter = self._interpreter
        label = f"{self._module}/{name.rpartition(':')[2]}"
        uses = self._uses[label]
        self._uses[label] += 1
        if uses:
            label = f"{label}_{uses}"
        interpreter.b.source = label
        result = apply_operator(interpreter, name, args, kwargs or {}, self._version)
        if isinstance(result, tuple) and result and isinstance(result[0], Tensor) and name != "__getitem__":
            return tuple(interpreter.name(item, f"{label}.{index}") for index, item in enumerate(result))
        return result if name == "__getitem__" else interpreter.name(result, label)


def _raises(block: Sequence[ast.stmt]) -> bool:
    calls = (each.value for each in block if isinstance(each, ast.Expr) and isinstance(each.value, ast.Call))
    return any(dotted(call.func) == "ops.prim.RaiseException" for call in calls)


def _is_constant(node: ast.expr) -> bool:
    return (dotted(node) or "").startswith("CONSTANTS.")
