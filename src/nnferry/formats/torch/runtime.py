"""PyTorch, for TorchScript and for exported programs. The reader says which argument each input name stands for."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from nnferry.formats.runtime import Request, Runner
from nnferry.formats.torch.reader import open_program
from nnferry.formats.torch.reader.exported.program import ExportedProgram
from nnferry.formats.torch.reader.interface import NEXT_STATE, STATE
from nnferry.formats.torch.reader.script.arguments import DEFAULT, Slot, fill
from nnferry.formats.torch.reader.script.module import ScriptModule
from nnferry.ir.types import Array, Tensors

Call = Callable[[Mapping[str, Any]], Any]


def load(request: Request) -> Runner:
    import torch

    torch.set_num_threads(request.threads)
    program = open_program(request.path)
    given = [name for name in request.inputs if not name.startswith(STATE)]
    states = [name.removeprefix(STATE) for name in request.inputs if name.startswith(STATE)]
    if isinstance(program, ScriptModule):
        module, call = _script(torch, request, program, given)
    else:
        module, call = _exported(torch, request, program, given)

    def run(feeds: Mapping[str, Array]) -> Tensors:
        tensors = {name: torch.from_numpy(feeds[name].copy()) for name in request.inputs}
        with torch.no_grad():
            for name in states:
                _set_state(module, name, tensors[STATE + name])
            results = {f"output_{index}": leaf for index, leaf in enumerate(_leaves(call(tensors)))}
        results |= {NEXT_STATE + name: functools.reduce(getattr, name.split("."), module) for name in states}
        return {name: _array(torch, results[name]) for name in request.outputs or results}

    return run


def _script(torch: Any, request: Request, program: ScriptModule, given: list[str]) -> tuple[Any, Call]:
    module = torch.jit.load(str(request.path), map_location="cpu").eval()
    trees = {name: tree for name, tree in program.arguments(given).items() if tree is not DEFAULT}

    def call(tensors: Mapping[str, Any]) -> Any:
        def argument(slot: Slot) -> Any:
            return tensors[slot.name] if slot.kind == "Tensor" else tensors[slot.name].item()

        arguments, names = fill(trees, argument), [each.name for each in module.forward.schema.arguments[1:]]
        with torch.jit.fuser("none"):  # as users run it, but without needing a compiler
            is_prefix = list(arguments) == names[: len(arguments)]  # hooks see only positional arguments
            return module(*arguments.values()) if is_prefix else module(**arguments)

    return module, call


def _exported(torch: Any, request: Request, program: ExportedProgram, given: list[str]) -> tuple[Any, Call]:
    with request.path.open("rb") as file:
        loaded = torch.export.load(file)
    module, names = loaded.module(), program.input_names(given)
    specs = [spec.arg for spec in loaded.graph_signature.input_specs if spec.kind.name == "USER_INPUT"]
    declared = {node.name: node.meta.get("val") for node in loaded.graph.nodes if node.op == "placeholder"}

    def argument(spec: Any, remaining: Iterator[Any]) -> Any:
        if hasattr(spec, "value"):  # a constant that the program was specialised to
            return spec.value
        example = declared[spec.name]
        return next(remaining).to(example.dtype) if isinstance(example, torch.Tensor) else next(remaining).item()

    def call(tensors: Mapping[str, Any]) -> Any:
        remaining = (tensors[name] for name in names)
        flat = [argument(spec, remaining) for spec in specs]
        args, kwargs = torch.utils._pytree.tree_unflatten(flat, loaded.call_spec.in_spec)
        return torch.utils._pytree.tree_leaves(module(*args, **kwargs))

    return module, call


def _set_state(module: Any, name: str, tensor: Any) -> None:
    *parents, attribute = name.split(".")
    owner = functools.reduce(getattr, parents, module)
    stored = getattr(owner, attribute)
    if isinstance(stored, bool | int | float):
        setattr(owner, attribute, tensor.item())
    else:
        stored.data = tensor.to(stored.dtype)


def _array(torch: Any, result: Any) -> Array:
    tensor = torch.as_tensor(result).detach()
    array: Array = (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy().copy()
    return array


def _leaves(result: Any) -> Iterator[Any]:
    if isinstance(result, Mapping | list | tuple):
        for item in result.values() if isinstance(result, Mapping) else result:
            yield from _leaves(item)
    elif result is not None:
        yield result
