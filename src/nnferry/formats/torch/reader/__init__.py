"""Read a torch.export program or a TorchScript module."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from nnferry.errors import InvalidModelError, UnsupportedError, unknown_name
from nnferry.formats.torch.reader.interface import STATE, ModuleState, finish
from nnferry.formats.torch.reader.interpreter import Interpreter, qualified
from nnferry.formats.torch.reader.quantized import ALIASES
from nnferry.formats.torch.reader.table import aten
from nnferry.formats.torch.reader.values import HaltError
from nnferry.ir import Model
from nnferry.options import ReadOptions
from nnferry.wire.mapped import map_file
from nnferry.wire.zip import Archive

if TYPE_CHECKING:
    from nnferry.formats.torch.reader.exported.program import ExportedProgram
    from nnferry.formats.torch.reader.script.module import ScriptModule

_CHECKPOINT = """is a checkpoint from torch.save (a state_dict or a pickled module). It holds weights but no graph: \
the model's code lives in your Python files. Build the model, load the weights, and export it:
    model.load_state_dict(torch.load("checkpoint.pt"))
    torch.export.save(torch.export.export(model.eval(), (example_input,)), "model.pt2")
or convert it directly: nnferry.convert(model, "model.mnn", example_inputs=(example_input,))"""


def operators() -> list[str]:
    return sorted(map(qualified, [*aten.names(), *ALIASES, "quantized::relu6"]))


def open_program(path: Path) -> ExportedProgram | ScriptModule:
    data = map_file(path)
    if bytes(data[:1]) == b"\x80":
        raise UnsupportedError(f"{path} {_CHECKPOINT}")
    archive = Archive(data, str(path))
    if "archive_format" in archive or "serialized_exported_program.json" in archive:
        from nnferry.formats.torch.reader.exported.program import ExportedProgram

        return ExportedProgram(archive)
    if "constants.pkl" in archive or any(name.startswith("code/") for name in archive.names()):
        if "model.json" in archive:
            raise UnsupportedError(f"{path} is from PyTorch 1.2 or earlier; load it with torch.jit.load and save it")
        from nnferry.formats.torch.reader.script.module import ScriptModule

        return ScriptModule(archive)
    if "data.pkl" in archive:
        raise UnsupportedError(f"{path} {_CHECKPOINT}")
    raise InvalidModelError(f"{path} is a zip archive, but neither TorchScript nor a torch.export program")


def read(path: Path, options: ReadOptions) -> Model:
    try:
        program = open_program(path)
        if any(name.startswith(STATE) for name in options.inputs):
            with suppress(HaltError, UnsupportedError):  # a number may decide when the state is emptied again
                return _read(program, options, carries_numbers=True)
        return _read(program, options, carries_numbers=False)
    except HaltError as halt:
        raise halt.refusal from None
    except RecursionError:
        raise UnsupportedError(f"{path} nests its calls, expressions or data too deeply") from None


def _read(program: ExportedProgram | ScriptModule, options: ReadOptions, carries_numbers: bool) -> Model:
    """`carries_numbers` matters only to a module whose state starts empty: see `ModuleState.carried`."""
    cuts = [name for name in options.inputs if program.is_inner(name)]
    given = [name for name in options.inputs if name not in cuts and not name.startswith(STATE)]
    changing: set[str] = set()
    starts_unset = False
    while True:  # a run that finds new state is repeated with that state as an input
        interpreter = Interpreter(options, cuts)
        state = ModuleState(interpreter, changing)
        result = program.run(interpreter, state, given)
        starts_unset = starts_unset or state.starts_unset()
        if changing.issuperset(changed := state.carried(carries_numbers) if starts_unset else state.changed()):
            break
        changing.update(changed)
    states = sorted(STATE + name for name in {*changing, *state.changed()})
    for name in options.inputs:
        if name.startswith(STATE) and name not in states:
            raise unknown_name(name, states or given, "input")
    return finish(interpreter, result, state, is_cut=bool(cuts or options.outputs))
