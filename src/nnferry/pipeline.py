"""From a source file to target files: read, optimise, lower, write, verify, and only then publish."""

from __future__ import annotations

import os
import time
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from nnferry.errors import UsageError
from nnferry.formats import ENGINES, SOURCES
from nnferry.ir import Graph, Model
from nnferry.ir.clone import clone
from nnferry.options import (
    PixelOptions,
    QuantizeOptions,
    ReadOptions,
    VerifyOptions,
    WriteOptions,
    check_io_layout,
    check_tolerance,
    format_release,
    pixel_options,
    quantize_options,
)
from nnferry.passes.edges import edge_transforms
from nnferry.passes.optimize import optimize
from nnferry.report import Report, TargetReport
from nnferry.signatures import takes_several_signatures
from nnferry.source import Source, describe, holds_language, naming, read_options
from nnferry.support.c_array import c_identifier, write_c_array
from nnferry.support.gc import gc_paused
from nnferry.support.progress import Progress
from nnferry.support.record import Record
from nnferry.support.staging import Destination, StagedFile, staging, writing
from nnferry.targets import TargetFile, c_array_files, check_engines, check_quantize_mode, target_files
from nnferry.wire.mapped import closes_maps

if TYPE_CHECKING:
    from nnferry.findings import Compression
    from nnferry.quantize.quantizer import Quantizer
    from nnferry.samples.dataset import Dataset
    from nnferry.verification.check import Draft
    from nnferry.verification.language import EngineFile

FilePath: TypeAlias = "str | os.PathLike[str]"
Data: TypeAlias = "FilePath | Iterable[Mapping[str, Any]] | Mapping[str, Any]"


@closes_maps
@takes_several_signatures
def convert(
    source: FilePath | Any,
    target: FilePath | Sequence[FilePath],
    *,
    inputs: Mapping[str, Any] | None = None,
    outputs: Sequence[str] | None = None,
    weights: str | Path | None = None,
    signature: str | Sequence[str] | None = None,
    example_inputs: Any = None,
    io_layout: str | None = None,
    profile: str | None = None,
    oldest_runtime: str | Sequence[str] | None = None,
    c_array: FilePath | None = None,
    context: int | None = None,
    approximate: bool = True,
    external_weights: bool = False,
    biz_code: str | None = None,
    quantize: str | None = None,
    calibration: Data | None = None,
    block_size: int | None = None,
    symmetric: bool | None = None,
    mixed_precision: bool = True,
    ranges: str = "minmax",
    keep_float: str | Sequence[str] = (),
    max_error: float | None = None,
    integer_io: bool = False,
    image_mean: float | Sequence[float] = 0.0,
    image_scale: float | Sequence[float] = 1.0,
    image_order: str = "rgb",
    image_input: str | None = None,
    verify: bool = False,
    data: Data | None = None,
    tolerance: float | None = None,
    layers: bool = False,
    progress: bool = False,
) -> Report:
    """Convert a model file, or a live `torch.nn.Module`, to one target or several.

    Every expected failure is an `nnferry.Error`, and then no target has changed. docs/api.md describes the options.
    """
    started = time.perf_counter()
    check_io_layout(io_layout)
    how_to_write = WriteOptions(approximate, external_weights, profile, io_layout, context=context)
    targets = target_files(target, how_to_write, oldest_runtime)
    if not verify and (data is not None or tolerance is not None):
        raise UsageError("data and tolerance are for verification, which is switched off")
    check_tolerance(tolerance)
    how_to_verify = VerifyOptions(tolerance, layers) if verify else None
    how_to_quantize = quantize_options(
        quantize,
        calibration=calibration,
        block_size=block_size,
        symmetric=symmetric,
        mixed_precision=mixed_precision,
        ranges=ranges,
        keep_float=keep_float,
        max_error=max_error,
        integer_io=integer_io,
    )
    pixels, camera = pixel_options(image_mean, image_scale, image_order, image_input)
    takes_text = holds_language(source)
    quantizer = _quantizer(how_to_quantize, targets, pixels, takes_text)
    dataset = _dataset(data, pixels, quantizer, takes_text)
    how_to_read = read_options(inputs, outputs, weights, signature)._replace(
        approximate=approximate, image_input=camera
    )
    metadata = {} if biz_code is None else {"biz_code": biz_code}

    embedded, c_files = (None, []) if c_array is None else c_array_files(c_array, targets)
    destinations = [*(each.format.destination(each.path) for each in targets), *map(Destination, c_files)]
    with (
        _opened(source, how_to_read, example_inputs) as opened,
        staging(destinations, [(opened.origin or opened).path, *filter(None, [how_to_read.weights])]) as files,
        Progress(2 + len(targets) * (3 if verify else 2), wanted=progress) as bar,
    ):
        check_engines(targets, takes_text, how_to_read)
        report = _Conversion(opened, io_layout, quantizer, bar).run(
            list(zip(targets, files, strict=False)), metadata, how_to_verify, dataset
        )
        if embedded:
            position = targets.index(embedded)
            _write_c_array(files[position], files[-2], files[-1], report.targets[position])
    report.seconds = time.perf_counter() - started
    return report


@closes_maps
def verify(
    source: FilePath,
    target: FilePath,
    *,
    inputs: Mapping[str, Any] | None = None,
    outputs: Sequence[str] | None = None,
    weights: str | Path | None = None,
    signature: str | None = None,
    io_layout: str | None = None,
    data: Data | None = None,
    image_mean: float | Sequence[float] = 0.0,
    image_scale: float | Sequence[float] = 1.0,
    image_order: str = "rgb",
    image_input: str | None = None,
    tolerance: float | None = None,
    layers: bool = False,
    progress: bool = False,
) -> Report:
    """Run a converted file, from any converter, against its source. A difference raises `VerificationError`.

    With `layers`, the report gives the error of every inner tensor whose name survives, even if the outputs agree.
    """
    from nnferry.verification.run import verify_file

    started = time.perf_counter()
    check_io_layout(io_layout)
    check_tolerance(tolerance)
    pixels, camera = pixel_options(image_mean, image_scale, image_order, image_input)
    dataset = _dataset(data, pixels, None, holds_language(source))
    how_to_read = read_options(inputs, outputs, weights, signature)._replace(image_input=camera)
    with Source.opened(Path(source), how_to_read) as opened, Progress(2, wanted=progress) as bar:
        report = verify_file(opened, Path(target), io_layout, dataset, VerifyOptions(tolerance, layers), bar)
    report.seconds = time.perf_counter() - started
    return report


class _Conversion:
    """The source is read and optimised once. Each target then quantises, lowers and writes its own copy."""

    def __init__(self, source: Source, io_layout: str | None, quantizer: Quantizer | None, bar: Progress) -> None:
        self._source = source
        self._io_layout = io_layout
        self._quantizer = quantizer
        self._bar = bar

    def run(
        self,
        files: Sequence[tuple[TargetFile, StagedFile]],
        metadata: Mapping[str, str],
        verify: VerifyOptions | None,
        data: Dataset | str | None,
    ) -> Report:
        source = self._source
        with gc_paused(), naming(source.label):
            self._bar.step(f"reading {source.path.name}")
            model = source.read()
            model = model._replace(metadata={**model.metadata, **metadata})
            as_read = clone(model) if verify else model
            edges = edge_transforms(model.graph, self._io_layout, source.format.channels_last)
            for edge in edges:
                edge.apply(model.graph)
            report = source.report(model)
            if self._quantizer:
                self._quantizer.check(model.graph)

            self._bar.step(f"optimising for {', '.join(target.path.name for target, _ in files)}")
            optimize(model.graph)
            optimized = clone(model).graph if verify and self._quantizer else None
            drafts, engine_files = {}, []
            for target, file in files:
                own = model if file is files[-1][1] else clone(model)
                self._bar.step(f"optimising for {file.destination.path.name}")
                compression = None
                if self._quantizer:
                    own, compression = self._quantizer(own, target.format, self._bar.within_step)
                output = _Output(target, file, compression, report, len(report.targets))
                if verify and target.format in ENGINES:
                    engine_files.append(output.engine_file(own, self._bar))
                elif verify:
                    drafts[output.position] = output.draft(own, self._bar)
                else:
                    output.lower(own)
                    output.write(own, self._bar)
        if verify:
            from nnferry.verification.check import Written
            from nnferry.verification.run import verify_conversion

            calibration = self._quantizer.samples if self._quantizer else ()
            written = Written(drafts, edges, optimized, calibration)
            verify_conversion(source, as_read, written, engine_files, data, report, verify, self._bar)
        return report


class _Output(Record):
    """One target's file, and its place in the report."""

    target: TargetFile
    file: StagedFile
    compression: Compression | None
    report: Report
    position: int

    def lower(self, model: Model) -> None:
        self.target.format.writer.lower(model.graph, self.target.options)
        if (
            self.position == 0 and self.target.format not in ENGINES
        ):  # the report's interface is that of the first target
            _mark_integer_ends(self.report, self.compression.scales if self.compression else {})
            _refine_output_shapes(self.report, model.graph)

    def write(self, model: Model, bar: Progress | None) -> None:
        format, file = self.target.format, self.file
        destination = file.destination.path
        if bar:
            bar.step(f"writing {destination.name}", lambda: file.size() / max(self.report.bytes, 1))
        model = _with_what_still_holds(model, format.name)
        with writing(destination):
            facts = format.writer.write(model, file.path, self.target.options)
            written = TargetReport(
                str(destination),
                format.name,
                file.size(),
                facts.ops,
                [str(destination.with_name(side.name)) for side in file.side_files()],
                model.graph.notes,
                compression=self.compression,
                oldest_runtime=format_release(facts.oldest_runtime) if facts.oldest_runtime else None,
                arena_bytes=facts.arena_bytes,
                operators_to_register=list(facts.operators_to_register),
                batch_axes=dict(facts.batch_axes),
            )
        self.report.targets[self.position : self.position + 1] = [written]

    def draft(self, model: Model, bar: Progress | None = None) -> Draft:
        """Write it, and keep what verification needs. Lowering and writing both change the model."""
        from nnferry.verification.check import Draft

        original = clone(model)
        self.lower(model)
        lowered = clone(model).graph
        self.write(model, bar)
        return Draft(self.file.path, self.target.options, original, lowered, self.draft)

    def engine_file(self, model: Model, bar: Progress) -> EngineFile:
        from nnferry.verification.language import EngineFile

        draft, written = self.draft(model, bar), self.report.targets[self.position]
        return EngineFile(draft.path, self.target.format, written, draft.model.graph)


def _with_what_still_holds(model: Model, format: str) -> Model:
    attachment = model.attachment
    if attachment is None or (attachment.format, attachment.ends) == (format, attachment.interface(model.graph)):
        return model
    why = "the inputs or outputs have changed" if attachment.format == format else "the format has no place for it"
    files = f", with {', '.join(attachment.files)}," if attachment.files else ""
    model.graph.note(f"the source's description of its tensors{files} is dropped, since {why}")
    return model._replace(attachment=None)


def _write_c_array(model: StagedFile, source: StagedFile, header: StagedFile, report: TargetReport) -> None:
    name = c_identifier(source.path)
    with writing(source.destination.path):
        write_c_array(model.path, name, source.path, header.path)
    report.notes.append(f"{source.destination.path} holds it as {name}_data, and {header.path.name} declares that")


def _quantizer(
    options: QuantizeOptions | None, targets: Sequence[TargetFile], pixels: PixelOptions, takes_text: bool
) -> Quantizer | None:
    if options is None:
        return None
    check_quantize_mode(options.mode, targets)
    from nnferry.quantize.quantizer import Quantizer

    return Quantizer(options, [each.format for each in targets], pixels, takes_text)


def _dataset(
    data: Data | None, pixels: PixelOptions, quantizer: Quantizer | None, takes_text: bool
) -> Dataset | str | None:
    """The data or the text to verify on. The pixel options must serve it, or the calibration data."""
    if data is None and (pixels.camera or pixels == PixelOptions()):
        return None
    from nnferry.samples.dataset import Dataset, check_pixel_options

    if takes_text:
        from nnferry.samples.text import load_text

        check_pixel_options(pixels)
        return load_text(data, "verification")
    dataset = None if data is None else Dataset(data, pixels, "verification")
    check_pixel_options(pixels, dataset, quantizer.dataset if quantizer else None)
    return dataset


def _mark_integer_ends(report: Report, names: Container[str]) -> None:
    for ends in (report.inputs, report.outputs):
        ends[:] = [replace(end, dtype="int8") if end.name in names else end for end in ends]


def _refine_output_shapes(report: Report, graph: Graph) -> None:
    """Optimisation may settle sizes that were unknown on reading."""
    lowered = dict(zip(graph.output_names, graph.outputs, strict=True))
    for position, output in enumerate(report.outputs):
        if "?" in output.shape and lowered[output.name].rank == len(output.shape):
            shape = describe(lowered[output.name], output.name).shape
            report.outputs[position] = replace(output, shape=shape)


@contextmanager
def _opened(source: Any, options: ReadOptions, example_inputs: Any) -> Iterator[Source]:
    if isinstance(source, str | os.PathLike):
        if example_inputs is not None:
            raise UsageError("example_inputs is for a live torch.nn.Module; give a file's shapes with inputs")
        with Source.opened(Path(source), options) as opened:
            yield opened
        return
    packages = {kind.__module__.partition(".")[0] for kind in type(source).__mro__}
    format = next((format for format in SOURCES if format.live_package in packages), None)
    if format is None:
        raise UsageError(f"the source must be a path or a torch.nn.Module, not {type(source).__name__}")
    import tempfile

    with tempfile.TemporaryDirectory(prefix="nnferry-") as folder:
        path = format.load("live").export_module(source, example_inputs, options.inputs, Path(folder))
        yield Source(path, format, options, type(source).__name__)
