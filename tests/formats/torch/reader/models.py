"""Save a module in each of PyTorch's formats, and compare its conversions with the module itself."""

import copy
import tempfile
import warnings
from pathlib import Path

import torch
from support import TARGETS, check_file
from torch.utils._pytree import tree_leaves, tree_map

EVERY_TARGET = ("numpy", *TARGETS)


def randn(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed + sum(shape)))


class Function(torch.nn.Module):
    def __init__(self, function, *modules):
        super().__init__()
        self.function, self.parts = function, torch.nn.ModuleList(modules)

    def forward(self, *args):
        return self.function(*self.parts, *args)


def save(model, args, form, folder, dynamic=None):
    """`form` is trace, script, mobile, export or core (an exported program, decomposed to core ATen)."""
    path, args = Path(folder) / f"{form}.pt{'2' * (form in ('export', 'core'))}", copy.deepcopy(args)
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        if form == "script":
            torch.jit.script(model).save(str(path))
            return path
        model = copy.deepcopy(model) if isinstance(model, torch.nn.Module) else Function(model)
        if form == "trace":
            torch.jit.trace(model, args, check_trace=False).save(str(path))
        elif form == "mobile":
            torch.jit.script(model)._save_for_lite_interpreter(str(path))
        else:
            shapes = torch.export.ShapesCollection()
            for tensor, shape in zip(tree_leaves(args), dynamic or (), strict=False):
                shapes[tensor] = {axis: torch.export.Dim.DYNAMIC for axis, n in enumerate(shape) if isinstance(n, str)}
            program = torch.export.export(model, args, dynamic_shapes=shapes if dynamic else None)
            torch.export.save(program.run_decompositions() if form == "core" else program, path)
    return path


def answers(model, args):
    with torch.no_grad():
        results = [leaf for leaf in tree_leaves(model(*tree_map(torch.clone, args))) if leaf is not None]
    return {f"output_{index}": torch.as_tensor(leaf).numpy() for index, leaf in enumerate(results)}


def check(model, *feeds, forms=("trace", "export"), shapes=None, targets=EVERY_TARGET):
    """Each feed is a tensor or a tuple of arguments. A word in `shapes` is a dynamic size."""
    feeds = [feed if isinstance(feed, tuple) else (feed,) for feed in feeds]
    arrays = [{f"in{i}": leaf.numpy() for i, leaf in enumerate(tree_leaves(feed))} for feed in feeds]
    inputs = {
        name: (shapes[index] if shapes else array.shape, array.dtype)
        for index, (name, array) in enumerate(arrays[0].items())
    }
    model = model.eval() if isinstance(model, torch.nn.Module) else model
    expected = [answers(model, feed) for feed in feeds]
    with tempfile.TemporaryDirectory() as folder:
        for form in [forms] if isinstance(forms, str) else forms:
            check_file(save(model, feeds[0], form, folder, shapes), arrays, expected, targets, inputs=inputs)
