"""PyTorch, for TorchScript and for exported programs. The reader says which argument each input name stands for."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from nnferry.formats.runtime import Request, Runner
from nnferry.formats.torch.reader import open_program
from nnferry.formats.torch.reader.exported.program import ExportedProgram
from nnferry.formats.torch.reader.interface import NEXT_STATE, STATE
from nnferry.formats.torch.reader.script.arguments import DEFAULT, Slot, fill
from nnferry.formats.torch.reader.script.module import ScriptModule
from nnferry.ir.types import Array, Tensors

Call = Callable[[Mapping[str, Any]], Any]
_ASSIGNS_ATTRIBUTE = rb"\n +\w+\.\w+ = "
_OBSERVING = "observer_enabled"


def load(request: Request) -> Runner:
    import torch

    torch.set_num_threads(request.threads)
    program = open_program(request.path)
    given = [name for name in request.inputs if not name.startswith(STATE)]
    states = [name.removeprefix(STATE) for name in request.inputs if name.startswith(STATE)]

    def as_saved() -> tuple[Any, Call]:
        if isinstance(program, ScriptModule):
            module, call = _script(torch, request, program, given)
        else:
            module, call = _exported(torch, request, program, given)
        _freeze_observers(module)
        return module, call

    loaded = [as_saved()]
    # A call may leave behind state that the converted model does not carry.
    is_reusable = not (isinstance(program, ScriptModule) and program.has_code(_ASSIGNS_ATTRIBUTE))

    def run(feeds: Mapping[str, Array]) -> Tensors:
        if not loaded:
            loaded.append(as_saved())
        module, call = loaded[0] if is_reusable else loaded.pop()
        tensors = {name: torch.from_numpy(feeds[name].copy()) for name in request.inputs}
        with torch.no_grad():
            for name in states:
                _set_state(module, name, tensors[STATE + name])
            results = {f"output_{index}": leaf for index, leaf in enumerate(_leaves(call(tensors)))}
        results |= {NEXT_STATE + name: functools.reduce(getattr, name.split("."), module) for name in states}
        return {name: _array(torch, results[name]) for name in request.outputs or results}

    return run


def _script(torch: Any, request: Request, program: ScriptModule, given: list[str]) -> tuple[Any, Call]:
    *preferred, engine = _engines(torch, program)
    for candidate in preferred:
        with suppress(RuntimeError), _using(torch, candidate):  # it cannot pack these weights
            module, engine = torch.jit.load(str(request.path), map_location="cpu").eval(), candidate
            break
    else:
        with _using(torch, engine):
            module = torch.jit.load(str(request.path), map_location="cpu").eval()
    trees = {name: tree for name, tree in program.arguments(given).items() if tree is not DEFAULT}

    def call(tensors: Mapping[str, Any]) -> Any:
        def argument(slot: Slot) -> Any:
            return tensors[slot.name] if slot.kind == "Tensor" else tensors[slot.name].item()

        arguments, names = fill(trees, argument), [each.name for each in module.forward.schema.arguments[1:]]
        with _using(torch, engine), torch.jit.fuser("none"):  # as users run it, but without needing a compiler
            is_prefix = list(arguments) == names[: len(arguments)]  # hooks see only positional arguments
            return module(*arguments.values()) if is_prefix else module(**arguments)

    return module, call


def _engines(torch: Any, program: ScriptModule) -> list[str]:
    """PyTorch's engines for quantised layers, best first.

    The default one gets transposed convolutions wrong. QNNPACK does so in 3D, and scrambles a channels-last tensor
    that it clamps. FBGEMM's sums can overflow on a processor without VNNI.
    """
    backend = torch.backends.quantized
    has_vnni = getattr(torch.cpu, "_is_vnni_supported", bool)()
    prefers_fbgemm = has_vnni or program.has_code(rb"quantized\.conv\w*3d|torch\.(hardtanh|relu6|clamp)")
    order = ("fbgemm", "qnnpack") if prefers_fbgemm else ("qnnpack", "fbgemm")
    return [name for name in order if name in backend.supported_engines] or [backend.engine]


@contextmanager
def _using(torch: Any, engine: str) -> Iterator[None]:
    backend = torch.backends.quantized
    before, backend.engine = backend.engine, engine
    try:
        yield
    finally:
        if before in backend.supported_engines:
            backend.engine = before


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


def _freeze_observers(module: Any) -> None:
    """As the reader does."""
    buffers = dict(module.named_buffers())
    for name, buffer in buffers.items():
        if name.endswith(_OBSERVING) and f"{name.removesuffix(_OBSERVING)}fake_quant_enabled" in buffers:
            buffer.zero_()


def _set_state(module: Any, name: str, tensor: Any) -> None:
    *parents, attribute = name.split(".")
    owner = functools.reduce(getattr, parents, module)
    stored = getattr(owner, attribute)
    if isinstance(stored, bool | int | float):
        setattr(owner, attribute, tensor.item())
    elif stored is None:
        setattr(owner, attribute, tensor)
    else:
        stored.data = tensor.to(stored.dtype)


def _array(torch: Any, result: Any) -> Array:
    tensor = torch.as_tensor(result).detach()
    tensor = tensor.dequantize() if tensor.is_quantized else tensor
    array: Array = (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy().copy()
    return array


def _leaves(result: Any) -> Iterator[Any]:
    if isinstance(result, Mapping | list | tuple):
        for item in result.values() if isinstance(result, Mapping) else result:
            yield from _leaves(item)
    elif result is not None:
        yield result
