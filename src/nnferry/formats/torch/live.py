"""Export a live module to a file that the reader takes. This is the one place where converting imports PyTorch."""

from __future__ import annotations

import copy
import inspect
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nnferry.errors import UnsupportedError, UsageError
from nnferry.formats.torch.reader.interface import STATE, input_names
from nnferry.ir import FLOAT32
from nnferry.options import InputSpec

_EXAMPLE_SIZE = 8  # for a dynamic size that no example shows


def export_module(module: Any, example_inputs: Any, inputs: Mapping[str, InputSpec], folder: Path) -> Path:
    """Save the module, as after `eval()`, in the folder. Sizes that are dynamic in `inputs` stay dynamic.

    `example_inputs` is a tuple of arguments, one tensor, a dict of keyword arguments, or None if `inputs` has them all.
    """
    import torch

    if isinstance(module, torch.jit.ScriptModule | torch.jit.ScriptFunction):
        module.save(str(path := folder / "module.pt"))
        return path
    if not isinstance(module, torch.export.ExportedProgram):
        if not isinstance(module, torch.nn.Module):
            raise UsageError(f"the source must be a path or a torch.nn.Module, not {type(module).__name__}")
        specs = {name: spec for name, spec in inputs.items() if not name.startswith(STATE)}
        args, kwargs, dynamic = _arguments(torch, module, example_inputs, specs)
        if any(map(_is_quantized, module.modules())):
            _trace(torch, module, args, kwargs).save(str(path := folder / "module.pt"))
            return path
        module = _export(torch, module, args, kwargs, dynamic)
    torch.export.save(module, path := folder / "module.pt2")
    return path


def _arguments(torch: Any, module: Any, examples: Any, specs: Mapping[str, InputSpec]) -> tuple[Any, Any, Any]:
    """Positional and keyword arguments, and their dynamic sizes."""
    pytree = torch.utils._pytree
    if examples is None:
        if not specs:
            raise UsageError("a live module needs example_inputs, as in example_inputs=(torch.zeros(1, 3, 224, 224),)")
        made = {name: _zeros(torch, spec) for name, spec in specs.items()}
        examples = made if set(made) <= set(inspect.signature(module.forward).parameters) else tuple(made.values())
    args, kwargs = ((), dict(examples)) if isinstance(examples, Mapping) else (examples, {})
    args = tuple(args) if isinstance(args, tuple | list) else (args,)
    try:
        bound = inspect.signature(module.forward).bind(*args, **kwargs).arguments
    except TypeError as error:
        raise UsageError(f"example_inputs do not fit {type(module).__name__}.forward: {error}") from None
    by_name = dict(bound) if args else kwargs
    paths = [path for path, leaf in pytree.tree_flatten_with_path(by_name)[0] if isinstance(leaf, torch.Tensor)]
    own = ["_".join(re.findall(r"\w+", pytree.keystr(path))).lower() for path in paths]
    names = iter(input_names(own, list(specs), len(own)))
    dynamic = torch.export.ShapesCollection()

    def prepare(example: Any) -> Any:
        name = next(names)
        example = example.detach().clone()  # one tensor given twice would be taken for one input
        if name not in specs:
            return example
        if len(specs[name].shape) != example.dim():
            raise UsageError(f"input {name} has {len(specs[name].shape)} sizes, but its example is {example.shape}")
        axes = [axis for axis, size in enumerate(specs[name].shape) if not isinstance(size, int)]
        for axis in axes:
            if example.shape[axis] == 1:  # PyTorch would take a size of 1 for a constant
                example = torch.cat([example, example], axis)
        dynamic[example] = dict.fromkeys(axes, torch.export.Dim.DYNAMIC)
        return example

    args, kwargs = pytree.tree_map_only(torch.Tensor, prepare, (args, kwargs))
    return args, kwargs, dynamic if len(dynamic) else None


def _zeros(torch: Any, spec: InputSpec) -> Any:
    shape = [size if isinstance(size, int) else _EXAMPLE_SIZE for size in spec.shape]
    return torch.zeros(shape, dtype=getattr(torch, (spec.dtype or FLOAT32).name))


def _is_quantized(module: Any) -> bool:
    """torch.export can neither capture packed weights, nor see past a fake quantiser's switches."""
    kind = type(module)
    is_packed = any(type(item).__name__ == "ScriptObject" for item in vars(module).values())
    is_quantizer = kind.__name__ == "Quantize" or hasattr(module, "observer_enabled")
    return kind.__module__.startswith("torch.ao.") and (is_packed or is_quantizer)


def _trace(torch: Any, module: Any, args: Any, kwargs: Any) -> Any:
    try:
        frozen = copy.deepcopy(module).eval().apply(torch.ao.quantization.disable_observer)
        with torch.no_grad():
            if not kwargs:
                return torch.jit.trace(frozen, args, check_trace=False, strict=False)
            return torch.jit.trace(frozen, example_kwarg_inputs=kwargs, check_trace=False, strict=False)
    except Exception as error:  # the user's own forward runs in here, and may raise anything
        reason = "\n".join(str(error).strip().splitlines()[:6])
        raise UnsupportedError(
            f"torch.jit.trace cannot capture the quantised {type(module).__name__}: {type(error).__name__}: {reason}"
        ) from error


def _export(torch: Any, module: Any, args: Any, kwargs: Any, dynamic: Any) -> Any:
    training = [each for each in module.modules() if each.training]
    try:
        for each in training:
            each.training = False
        with torch.no_grad():
            return torch.export.export(module, args, kwargs, dynamic_shapes=dynamic)
    except Exception as error:  # the user's own forward runs in here, and may raise anything
        reason = "\n".join(str(error).strip().splitlines()[:6])
        raise UnsupportedError(
            f"torch.export cannot capture {type(module).__name__}: {type(error).__name__}: {reason}\n"
            "If it branches on its data, use torch.cond, or convert the file from torch.jit.script(model).save(...)"
        ) from error
    finally:
        for each in training:
            each.training = True
