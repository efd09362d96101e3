"""A TorchScript archive: the module tree with its weights, and the call of its `forward`."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from nnferry.errors import Error, UnsupportedError
from nnferry.formats.torch.reader import packed
from nnferry.formats.torch.reader.interface import ModuleState
from nnferry.formats.torch.reader.interpreter import Interpreter
from nnferry.formats.torch.reader.pickles import unpickle
from nnferry.formats.torch.reader.script.arguments import DEFAULT, Slot, fill, plan_arguments
from nnferry.formats.torch.reader.script.code import MAX_SOURCE_BYTES, Code, type_parts
from nnferry.formats.torch.reader.script.evaluator import Evaluator
from nnferry.formats.torch.reader.table import FROZEN_NOTE
from nnferry.formats.torch.reader.tensors import TYPE_NAMES, StoredTensor, dtype_of
from nnferry.formats.torch.reader.values import Fields, Instance, Number, Poison, leaves, poison_in
from nnferry.ir import BOOL, FLOAT32, INT64, TensorType, Value, constant
from nnferry.ir.types import format_shape
from nnferry.options import InputSpec
from nnferry.wire.zip import Archive

_NUMBER_TYPES = {"int": INT64, "float": FLOAT32, "bool": BOOL}


class ScriptModule:
    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._code = Code(archive)
        self._root = unpickle(archive, "data")
        self._constants = unpickle(archive, "constants")
        owner = self._code.find_class(self._root.class_name) if isinstance(self._root, Instance) else None
        if owner is None or not isinstance(self._constants, tuple):
            raise archive.damaged("it holds no module, or not the module's code")
        if "forward" not in owner.methods:
            methods = ", ".join(owner.methods) or "none"
            raise UnsupportedError(
                f"{archive.label} has no forward method (its methods: {methods}); wrap one in forward"
            )
        self._class = owner
        version = archive.read("version" if "version" in archive else ".data/version").strip()
        if not version.isdigit() or len(version) > 4:
            raise archive.damaged("its version is not a number")
        self._version = int(version)

    def is_inner(self, name: str) -> bool:
        return "/" in name

    def has_code(self, pattern: bytes) -> bool:
        sources = (name for name in self._archive.names() if name.startswith("code/") and name.endswith(".py"))
        return any(re.search(pattern, self._archive.read(name, MAX_SOURCE_BYTES)) for name in sources)

    def arguments(self, given: Sequence[str]) -> dict[str, Any]:
        """`forward`'s arguments, as trees of slots that bear the converted model's input names."""
        return plan_arguments(self._code, self._class.methods["forward"], given)

    def run(self, interpreter: Interpreter, state: ModuleState, given: Sequence[str]) -> Any:
        arguments = {name: tree for name, tree in self.arguments(given).items() if tree is not DEFAULT}
        slots = [slot for slot in leaves(arguments) if slot is not None]
        traced = dict(zip(slots, self._traced_inputs(len(slots)), strict=False))
        unknown = [
            slot.name for slot in slots if slot.kind == "Tensor" and slot.name not in given and slot not in traced
        ]
        if not interpreter.cuts and (unknown or any(tree in ([], {}) for tree in arguments.values())):
            raise self._needs_shapes(slots, traced, given)
        arguments = fill(arguments, partial(self._input, interpreter, state, traced))
        constants: list[Any] = []
        evaluator = Evaluator(interpreter, self._code, constants, self._version)
        loader = _Loader(interpreter, state, self._code, evaluator)
        for index, record in enumerate(self._constants):
            constants.append(loader.watched(f"CONSTANTS.c{index}", record, partial(constants.__getitem__, index)))
        return self._call_forward(evaluator, loader.load(self._root, ""), arguments)

    def _call_forward(self, evaluator: Evaluator, module: Instance, arguments: dict[str, Any]) -> Any:
        """Call `forward` between its hooks, each of which may replace the inputs or the result."""
        if not any(self._hooks(kind) for kind in ("pre_hooks", "hooks")):
            return evaluator.call_method(module, "forward", (), arguments)
        inputs = tuple(arguments.values())
        for hook in self._hooks("pre_hooks"):
            if (changed := evaluator.call_method(module, hook, [inputs])) is not None:
                inputs = changed if isinstance(changed, tuple) else (changed,)
        result = evaluator.call_method(module, "forward", inputs)
        for hook in self._hooks("hooks"):
            if (changed := evaluator.call_method(module, hook, [inputs, result])) is not None:
                result = changed
        return result

    def _hooks(self, kind: str) -> list[str]:
        listed = self._class.constants.get(f"__forward_{kind}__")
        names = listed.elts if isinstance(listed, ast.List) else []
        return [str(name.value) for name in names if isinstance(name, ast.Constant)]

    def _traced_inputs(self, count: int) -> list[StoredTensor]:
        """The example that a traced module was recorded with, which recent versions keep."""
        if "traced_inputs.pkl" not in self._archive:
            return []
        found = list(leaves(unpickle(self._archive, "traced_inputs")))
        return found if len(found) == count and all(isinstance(each, StoredTensor) for each in found) else []

    def _input(self, interpreter: Interpreter, state: ModuleState, traced: dict[Slot, StoredTensor], slot: Slot) -> Any:
        spec = interpreter.options.inputs.get(slot.name)
        if slot.kind != "Tensor":
            if spec is not None and spec.shape not in ((), (1,)):
                raise Error(f"input {slot.name} is a single {slot.kind}, so its shape must be empty or 1")
            dtype = _NUMBER_TYPES[slot.kind]
            type = TensorType(spec.dtype or dtype, spec.shape) if spec else TensorType(dtype, ())
            given = interpreter.graph.add_input(type, slot.name)
            return Number(interpreter.b.cast(interpreter.b.reshape(given, []), dtype=dtype))
        if spec is None and slot in traced and not interpreter.cuts:
            spec = InputSpec(tuple(traced[slot].shape))
            shape = format_shape(spec.shape)
            interpreter.graph.note(
                f"input {slot.name} has the shape that it was traced with, {shape}; --input gives another"
            )
        if spec is None:
            return Poison.because(f"its shape is not known; give one, as in --input {slot.name}:1x3x224x224", slot.name)
        dtype = spec.dtype or (dtype_of(traced[slot].code) if slot in traced else FLOAT32)
        tensor = interpreter.heap.tensor(interpreter.graph.add_input(TensorType(dtype, spec.shape), slot.name))
        state.watch_argument(slot.name, tensor)
        return tensor

    def _needs_shapes(self, slots: list[Slot], traced: dict[Slot, StoredTensor], given: Sequence[str]) -> Error:
        def flag(name: str, example: StoredTensor | None) -> str:
            if example is None:
                return f"--input {name}:1x3x224x224"
            suffix = "" if TYPE_NAMES[example.code] == "float32" else f":{TYPE_NAMES[example.code]}"
            return f"--input {name}:{'x'.join(map(str, example.shape))}{suffix}"

        parameters = self._class.methods["forward"].args.args[1:]
        listed = ", ".join(f"{each.arg}: {ast.unparse(each.annotation or ast.Name('Tensor'))}" for each in parameters)
        flags = [flag(slot.name, traced.get(slot)) for slot in slots if slot.kind == "Tensor"]
        flags += [flag(f"{name}_0", None) for name, tree in self.arguments(given).items() if tree in ([], {})]
        return Error(
            f"TorchScript declares no shapes, so each tensor of forward({listed}) needs one. "
            f"{'It was traced with' if traced else 'For example'}: {' '.join(flags)}"
        )


def _reads(method: ast.FunctionDef | None, attribute: str) -> bool:
    nodes = ast.walk(method) if method else ()
    return any(isinstance(node, ast.Attribute) and node.attr == attribute for node in nodes)


class _Loader:
    """Turns unpickled records into live values, afresh for each run."""

    def __init__(self, interpreter: Interpreter, state: ModuleState, code: Code, evaluator: Evaluator) -> None:
        self._interpreter = interpreter
        self._state = state
        self._code = code
        self._evaluator = evaluator
        self._loaded: dict[int, Any] = {}

    def watched(self, name: str, record: Any, current: Any) -> Any:
        item = self.load(record, name)
        return item if isinstance(item, Instance) else self._state.watch(name, item, current)

    def load(self, record: Any, path: str) -> Any:
        if isinstance(record, StoredTensor):
            return self._interpreter.load(record)
        if not isinstance(record, list | tuple | dict | Instance):
            return record
        if id(record) not in self._loaded:
            if isinstance(record, Instance) and record.class_name.startswith(packed.CLASSES):
                self._loaded[id(record)] = self._packed(record, path)
            elif isinstance(record, Instance):
                self._loaded[id(record)] = self._instance(record, path)
            elif isinstance(record, dict):
                self._loaded[id(record)] = {key: self.load(item, f"{path}.{key}") for key, item in record.items()}
            else:
                self._loaded[id(record)] = type(record)(self.load(x, f"{path}.{i}") for i, x in enumerate(record))
        return self._loaded[id(record)]

    def _packed(self, record: Instance, path: str) -> Any:
        state = self._interpreter.read(self.load(record.state, path))
        try:
            return poison_in(state) or packed.restore(record.class_name, state)
        except UnsupportedError as error:
            return Poison.because(str(error), path)

    def _freeze_observer(self, attributes: dict[str, Any]) -> None:
        """`eval()` leaves a fake quantiser's observer on, and its scales would then move with every input."""
        switch = self._interpreter.read(attributes.get("observer_enabled"))
        if isinstance(switch, Value) and switch.is_constant and switch.array().any():
            attributes["observer_enabled"] = self._interpreter.heap.tensor(constant(np.zeros_like(switch.array())))
            self._interpreter.b.note(FROZEN_NOTE)

    def _instance(self, record: Instance, path: str) -> Instance:
        owner = self._code.find_class(record.class_name)
        instance = Instance(record.class_name, path=path)
        if owner is None or "__setstate__" in owner.methods or not isinstance(record.state, dict):
            instance.state = self.load(record.state, path)
            if owner is None or "__setstate__" not in owner.methods:
                return instance
            self._evaluator.call_method(instance, "__setstate__", [instance.state])
        else:
            prefix = f"{path}." if path else ""
            instance.attributes = {name: self.load(item, f"{prefix}{name}") for name, item in record.state.items()}
        attributes = instance.attributes
        if attributes.get("training") is True:
            attributes["training"] = False
            self._interpreter.b.note("the module was saved in training mode, and is converted as after eval()")
        if "fake_quant_enabled" in attributes and _reads(owner.methods.get("forward"), "observer_enabled"):
            self._freeze_observer(attributes)
        for name, item in attributes.items():
            kind = self._code.find_class(type_parts(owner.fields.get(name))[0]) if isinstance(item, tuple) else None
            if kind is not None and len(kind.fields) == len(item):
                item = Fields(item)
                item.names = tuple(kind.fields)
            if not isinstance(item, Instance):
                attributes[name] = self._state.watch(f"{path}.{name}".lstrip("."), item, partial(attributes.get, name))
        return instance
