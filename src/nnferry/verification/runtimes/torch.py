"""PyTorch, for TorchScript and for exported programs."""

from __future__ import annotations

import zipfile
from collections.abc import Iterator, Mapping
from typing import Any

from nnferry.ir.types import Array
from nnferry.verification.runtimes import Request, Runner, Tensors


def load(request: Request) -> Runner:
    import torch

    torch.set_num_threads(1)
    with zipfile.ZipFile(request.path) as archive:
        is_script = any(name.endswith("/constants.pkl") and "/data/" not in name for name in archive.namelist())
    call = _script(torch, request) if is_script else _program(torch, request)

    def run(feeds: Mapping[str, Array]) -> Tensors:
        with torch.no_grad():
            given = call([torch.from_numpy(feeds[name].copy()) for name in request.inputs])
        results = {f"output_{i}": torch.as_tensor(leaf).detach().numpy() for i, leaf in enumerate(_leaves(given))}
        return {name: results[name] for name in request.outputs or results}

    return run


def _script(torch: Any, request: Request) -> Any:
    module = torch.jit.load(str(request.path), map_location="cpu").eval()

    def argument(kind: Any, tensors: list[Any]) -> Any:
        if kind.kind() == "TupleType":
            return tuple(argument(element, tensors) for element in kind.elements())
        if kind.kind() == "OptionalType":
            return argument(kind.getElementType(), tensors)
        if kind.kind() == "ListType":
            return [tensors.pop(0) for _ in range(len(tensors))]
        return tensors.pop(0) if kind.kind() == "TensorType" else tensors.pop(0).item()

    def call(tensors: list[Any]) -> Any:
        return module(
            *[argument(declared.type, tensors) for declared in module.forward.schema.arguments[1:] if tensors]
        )

    return call


def _program(torch: Any, request: Request) -> Any:
    with request.path.open("rb") as file:
        program = torch.export.load(file)
    module = program.module()
    arguments = [spec.arg for spec in program.graph_signature.input_specs if spec.kind.name == "USER_INPUT"]

    def call(tensors: list[Any]) -> Any:
        leaves = [argument.value if hasattr(argument, "value") else tensors.pop(0) for argument in arguments]
        args, kwargs = torch.utils._pytree.tree_unflatten(leaves, program.call_spec.in_spec)
        return module(*args, **kwargs)

    return call


def _leaves(result: Any) -> Iterator[Any]:
    if isinstance(result, Mapping | list | tuple):
        for item in result.values() if isinstance(result, Mapping) else result:
            yield from _leaves(item)
    elif result is not None:
        yield result
