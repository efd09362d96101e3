"""Work out how an existing file relates to its source: pinned shapes, cuts, other names, another layout."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from nnferry.errors import Error, UnsupportedError, VerificationError
from nnferry.formats import TARGETS
from nnferry.formats.base import Format
from nnferry.formats.detect import detect_any_format
from nnferry.formats.info import ModelInfo, Slot
from nnferry.ir import Dim, Graph, Model, Sym, Value
from nnferry.ir.types import format_shape
from nnferry.options import ReadOptions
from nnferry.passes.io_layout import TO_LAST, ChannelsLast
from nnferry.samples.sizes import Sizes
from nnferry.source import Source, naming, parse_input
from nnferry.verification.candidate import Candidate


@dataclass(frozen=True)
class Pair:
    source: Source  # with the options that make it match the file
    model: Model
    candidate: Candidate
    pinned: Sizes  # the source's dynamic sizes that are static in the file


def pair(source: Source, path: Path, io_layout: str | None, signature: str | None) -> Pair:
    """Tensors are matched by name if any reading of the source allows it, and otherwise by position."""
    format = detect_any_format(path)
    if format not in TARGETS:
        targets = ", ".join(target.name for target in TARGETS)
        raise UnsupportedError(f"{path} is a {format.name} model, but the converted file must be {targets}")
    with naming(path):
        info = format.read_info(path, signature)
    readings: list[tuple[Source, Model]] = []
    errors: list[Error] = []
    for options in _likely_options(source, info, format):
        reading = source._replace(options=options)
        try:
            readings.append((reading, reading.read()))
            return _matched(*readings[-1], Candidate(path, format, info, {}, {}), io_layout, by_position=False)
        except Error as error:
            errors.append(error)
    if not readings:
        raise errors[0]
    return _matched(*readings[0], Candidate(path, format, info, {}, {}), io_layout, by_position=True)


def _likely_options(source: Source, info: ModelInfo, format: Format) -> Iterator[ReadOptions]:
    """The user's options, and then those that would have produced the file's interface."""
    given = source.options
    yield given
    outputs = given.outputs or tuple(info.outputs)
    if not given.outputs:
        yield given._replace(outputs=outputs)
    specs = {}
    for name, slot in info.inputs.items():
        dtype = "int64" if format.narrows_int64 and slot.dtype == "int32" else slot.dtype
        shape = slot.shape or ()
        specs[name] = parse_input(name, shape if source.format.declares_input_types else (shape, dtype))
    if not given.inputs:
        yield given._replace(inputs=specs, outputs=outputs)


def _matched(source: Source, model: Model, file: Candidate, io_layout: str | None, *, by_position: bool) -> Pair:
    graph = model.graph
    names = [value.name or "" for value in graph.inputs]
    inputs = _own_names(names, list(file.info.inputs), "inputs", file, by_position)
    outputs = _own_names(graph.output_names, file.info.outputs, "outputs", file, by_position)
    file = replace(file, inputs=inputs, outputs=outputs)
    channels_last = ChannelsLast.of(graph, source.format.channels_last)
    turned = replace(file, edges=[channels_last])
    if io_layout == "nhwc":
        return Pair(source, model, turned, _pinned_sizes(graph, file, channels_last.inputs))
    try:
        return Pair(source, model, file, _pinned_sizes(graph, file, ()))
    except VerificationError as error:
        try:
            pinned = _pinned_sizes(graph, file, channels_last.inputs)
        except VerificationError:
            raise error from None
    turned.warnings.append("the file's images are channels-last (NHWC), unlike the source's")
    return Pair(source, model, turned, pinned)


def _own_names(
    wanted: Sequence[str], found: Sequence[str], what: str, file: Candidate, by_position: bool
) -> dict[str, str]:
    """The source's name may be the file's own, that without `:0`, or the one in its signature."""
    known_as = {}
    for own in found:
        forms = (own, file.info.aliases.get(own, own), own.removesuffix(":0"))
        known_as[next((form for form in forms if form in wanted), own)] = own
    return {name: known_as[form] for name, form in _names(wanted, list(known_as), what, file, by_position).items()}


def _names(
    wanted: Sequence[str], found: Sequence[str], what: str, file: Candidate, by_position: bool
) -> dict[str, str]:
    shared = [name for name in wanted if name in found]
    missing = [name for name in wanted if name not in found]
    if len(shared) == len(found) and (found or not wanted):
        if missing and what == "outputs":
            file.warnings.append(f"the file lacks the source's output {', '.join(missing)}")
        return {name: name for name in shared}
    if shared and not missing and what == "outputs" and by_position:
        return {name: name for name in shared}
    if not by_position or len(wanted) != len(found):
        raise VerificationError(
            f"{file.path} has the {what} {', '.join(found)}, but the source has {', '.join(wanted)}"
        )
    renamed = dict(zip(missing, [name for name in found if name not in shared], strict=True))
    pairs = ", ".join(f"{name} as {own}" for name, own in renamed.items())
    file.warnings.append(f"the file's {what} have other names, so they were matched by position: {pairs}")
    return {name: renamed.get(name, name) for name in wanted}


def _pinned_sizes(graph: Graph, file: Candidate, channels_last: Container[str]) -> Sizes:
    pinned: Sizes = {}
    for value in graph.inputs:
        name = value.name or ""
        if name not in file.inputs:
            continue
        slot = file.info.inputs[file.inputs[name]]
        shape = [value.shape[axis] for axis in TO_LAST] if name in channels_last else value.shape
        if (slot.dtype.startswith("float") and not value.is_float) or not _fits(shape, slot, pinned):
            raise _mismatch(value, file)
    return pinned


def check_integer_ends(graph: Graph, file: Candidate) -> None:
    """A float input of the source may be an integer one only if the file says what its numbers stand for."""
    for value in graph.inputs:
        own = file.inputs.get(value.name or "")
        if own and value.is_float and not file.info.inputs[own].dtype.startswith("float") and own not in file.qparams:
            raise _mismatch(value, file)


def _mismatch(value: Value, file: Candidate) -> VerificationError:
    slot = file.info.inputs[file.inputs[value.name or ""]]
    own = format_shape(["?" if size is None else size for size in slot.shape or ()])
    return VerificationError(f"{file.path}: input {value.name} is {slot.dtype}{own}, but {value.type} in the source")


def _fits(shape: Sequence[Dim], slot: Slot, pinned: Sizes) -> bool:
    if slot.shape is None:
        return True
    return len(shape) == len(slot.shape) and all(
        own is None or own == (pinned.setdefault(size, own) if isinstance(size, Sym) else size)
        for size, own in zip(shape, slot.shape, strict=True)
    )
