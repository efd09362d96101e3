"""An exported program's signature: which inputs are weights, state or the caller's, and which outputs are what."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from functools import partial
from typing import Any

from nnferry.errors import Error, UnsupportedError
from nnferry.formats.torch.reader.exported.document import (
    expect,
    get,
    load_json,
    malformed,
    parse_size,
    stored_tensors,
    type_code,
    variant,
)
from nnferry.formats.torch.reader.exported.nodes import Frame, names_in
from nnferry.formats.torch.reader.interface import ModuleState, input_names
from nnferry.formats.torch.reader.interpreter import Interpreter
from nnferry.formats.torch.reader.tensors import BFLOAT16, WIDENED_NOTE, StoredTensor, dtype_of
from nnferry.formats.torch.reader.values import Number, Poison, Tensor, leaves
from nnferry.frontend.cut import declared_input
from nnferry.ir import INT64, Dim, Graph, Shape, Sym, TensorType, dims
from nnferry.ir.types import format_shape
from nnferry.wire.zip import Archive

_NEWEST_SCHEMA = 8
_STORED_KINDS = ("parameter", "buffer", "tensor_constant")


class ExportedProgram:
    def __init__(self, archive: Archive) -> None:
        models = [found[1] for name in archive.names() if (found := re.fullmatch(r"models/(.+)\.json", name))]
        model = "model" if "model" in models or not models else models[0]
        legacy = "serialized_exported_program.json"
        if len(models) > 1 and model != "model":
            raise UnsupportedError(f"{archive.label} holds several programs ({', '.join(models)}); save one by itself")
        if not models and any(name.startswith("data/aotinductor/") for name in archive.names()):
            raise UnsupportedError(f"{archive.label} holds compiled code only; save it with torch.export.save")
        document = load_json(archive, legacy if legacy in archive else f"models/{model}.json")
        module = get(document, "graph_module", dict)
        version = document.get("schema_version")
        if isinstance(version, dict) and get(version, "major", int) > _NEWEST_SCHEMA:
            raise UnsupportedError(
                f"{archive.label} has schema {version['major']}; nnferry reads up to {_NEWEST_SCHEMA}"
            )
        self._graph = get(module, "graph", dict)
        signature = get(module, "signature", dict)
        self._inputs = list(map(variant, get(signature, "input_specs", list)))
        self._outputs = list(map(variant, get(signature, "output_specs", list)))
        self._ranges = get(document, "range_constraints", dict)
        self._guards = expect(document.get("guards_code", []), list, "the guards")
        self._stored = stored_tensors(archive, model)
        users = (names_in(get(spec, "arg", dict)) for kind, spec in self._inputs if kind == "user_input")
        self._own = [name for name in users if isinstance(name, str)]

    def is_inner(self, name: str) -> bool:
        outputs = (get(node, "outputs", list) for node in get(self._graph, "nodes", list))
        return any(name in leaves(names_in(output)) for listed in outputs for output in listed)

    def input_names(self, given: Sequence[str]) -> list[str]:
        """The converted model's names for the caller's tensors, in the program's order."""
        return input_names(self._own, given, len(self._own))

    def run(self, interpreter: Interpreter, state: ModuleState, given: Sequence[str]) -> Any:
        interpreter.steps_left += len(get(self._graph, "nodes", list))
        pins: dict[Dim, Dim] = {}
        names = dict(zip(self._own, self.input_names(given), strict=True))
        own = {name: self._user_input(interpreter, state, name, names[name], pins) for name in self._own}
        self._note_guards(interpreter)
        _note_ranges(interpreter.graph)
        arguments, stored = self._arguments(interpreter, state, own)
        results = Frame(interpreter, self._graph, outermost=True).run(arguments)
        if len(results) != len(self._outputs):
            raise malformed("the signature and the graph have different numbers of outputs")
        changes = [
            (own | stored, kind.removesuffix("_mutation"), spec, interpreter.read(result))
            for (kind, spec), result in zip(self._outputs, results, strict=True)
            if kind.endswith("_mutation")
        ]
        outputs = [result for (kind, _), result in zip(self._outputs, results, strict=True) if kind == "user_output"]
        outputs = interpreter.read(outputs)
        for tensors, kind, spec, content in changes:
            target = expect(tensors.get(get(spec, f"{kind}_name", str)), Tensor, "a changed tensor")
            interpreter.heap.put(target.storage, None, content)
        return outputs

    def _note_guards(self, interpreter: Interpreter) -> None:
        if self._guards:
            listed = "; ".join(str(guard)[:120] for guard in self._guards[:3])
            if len(self._guards) > 3:
                listed += "; ..."
            interpreter.b.note(
                f"the program holds only under conditions that the converted model does not check: {listed}"
            )

    def _arguments(
        self, interpreter: Interpreter, state: ModuleState, own: dict[str, Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        """The graph's arguments in order, and the stored tensors among them by name."""
        stored: dict[str, Any] = {}
        arguments = []
        for kind, spec in self._inputs:
            if kind in _STORED_KINDS:
                name = get(spec, f"{kind}_name", str)
                if not isinstance(record := self._stored.get(name), StoredTensor):
                    raise malformed(f"the data of {name} is missing")
                stored[name] = interpreter.load(record)
                arguments.append(state.watch(name, stored[name], partial(stored.get, name)))
            elif kind == "user_input":
                arguments.append(own.get(str(names_in(spec["arg"]))))
            else:
                arguments.append(Poison.because(f"an input of kind {kind[:40]} is not supported", "the signature"))
        return arguments, stored

    def _user_input(
        self, interpreter: Interpreter, state: ModuleState, own: str, name: str, pins: dict[Dim, Dim]
    ) -> Any:
        meta = get(self._graph, "tensor_values", dict).get(own)
        if meta is None:
            if own not in get(self._graph, "sym_int_values", dict):
                raise malformed(f"the input {own} has no declared type")
            return Number(interpreter.graph.add_input(TensorType(INT64, ()), name))
        declared = tuple(parse_size(size, self._symbol) for size in get(meta, "sizes", list))
        code = type_code(meta.get("dtype"))
        if code == BFLOAT16:
            interpreter.b.note(WIDENED_NOTE)
        type = declared_input(interpreter.options, name, dtype_of(code), declared)
        _check_pins(name, declared, type.shape, pins)
        tensor = interpreter.heap.tensor(interpreter.graph.add_input(type, name))
        state.watch_argument(name, tensor)
        return tensor

    def _symbol(self, name: str) -> Dim:
        """PyTorch records a least size of 2 for sizes that it only assumed not to be 0 or 1."""
        limits = self._ranges.get(name)
        low, high = (limits.get("min_val"), limits.get("max_val")) if isinstance(limits, dict) else (0, None)
        if not isinstance(low, int) or low < 0:
            low = 0
        elif low == 2:
            low = 1
        high = high if isinstance(high, int) and low < high < 2**31 else math.inf
        return dims.symbol(name, (low, high))


def _note_ranges(graph: Graph) -> None:
    ranges: dict[Sym, str] = {}
    for value in graph.inputs:
        for axis, size in enumerate(value.shape):
            low, high = dims.bounds(size)
            if isinstance(size, Sym) and (low > 1 or high < math.inf):
                extent = f"from {low} to {high}" if high < math.inf else f"from {low} up"
                ranges.setdefault(size, f"axis {axis} of {value.name} {extent}")
    if ranges:
        listed = ", ".join(ranges.values())
        graph.note(
            f"the program was exported for {listed}; the file accepts other sizes too, but may be wrong for them"
        )


def _check_pins(name: str, declared: Shape, given: Shape, pins: dict[Dim, Dim]) -> None:
    """A program is specialised to its static sizes, and is valid only within its dynamic sizes' ranges."""
    for axis, (size, pin) in enumerate(zip(declared, given, strict=True)):
        low, high = dims.bounds(size)
        if isinstance(size, Sym) and isinstance(pin, int):
            fits = low <= pin <= high and pins.setdefault(size, pin) == pin
        else:
            fits = isinstance(size, Sym) or pin == size
        if not fits:
            limits = f" ({size} is from {low} to {high}, and the same everywhere)" if isinstance(size, Sym) else ""
            raise Error(
                f"input {name} was exported as {format_shape(declared)}{limits}, so axis {axis} cannot be {pin}. "
                "Export it again, with other example inputs or dynamic_shapes"
            )
