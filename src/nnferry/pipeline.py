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
from nnferry.formats import target_format, writer_for
from nnferry.ir import Graph
from nnferry.options import ReadOptions, WriteOptions
from nnferry.passes.optimize import optimize
from nnferry.quantize.settings import settings_for
from nnferry.report import Report, TargetReport
from nnferry.source import Source, describe, naming, read_options
from nnferry.support.gc import gc_paused
from nnferry.support.progress import Progress
from nnferry.support.staging import StagedFile, staging, writing

if TYPE_CHECKING:
    from nnferry.quantize.quantizer import Quantizer

FilePath: TypeAlias = "str | os.PathLike[str]"

IO_LAYOUTS = ("source", "nhwc")
PROFILES = ("gpu",)


def convert(
    source: FilePath | Any,
    target: FilePath | Sequence[FilePath],
    *,
    inputs: Mapping[str, Any] | None = None,
    outputs: Sequence[str] | None = None,
    weights: str | Path | None = None,
    signature: str | None = None,
    example_inputs: Any = None,
    io_layout: str | None = None,
    profile: str | None = None,
    approximate: bool = True,
    external_weights: bool = False,
    biz_code: str | None = None,
    quantize: str | None = None,
    calibration: FilePath | Iterable[Mapping[str, Any]] | Mapping[str, Any] | None = None,
    block_size: int | None = None,
    symmetric: bool | None = None,
    mixed_precision: bool = True,
    ranges: str = "minmax",
    keep_float: str | Sequence[str] = (),
    max_error: float | None = None,
    integer_io: bool = False,
    image_mean: float | Sequence[float] = 0.0,
    image_scale: float | Sequence[float] = 1.0,
    verify: bool = False,
    data: FilePath | Mapping[str, Any] | None = None,
    tolerance: float | None = None,
    layers: bool = False,
    progress: bool = False,
) -> Report:
    """Convert a model file, or a live `torch.nn.Module`, to one target or several.

    Every expected failure is an `nnferry.Error`, and then no target has changed. docs/api.md describes the options.
    """
    started = time.perf_counter()
    targets = _target_paths(target)
    channels_last = _wants_channels_last(io_layout)
    write_options = _write_options(targets, approximate, external_weights, profile)
    if not verify and (data is not None or tolerance is not None):
        raise UsageError("data and tolerance are for verification, which is switched off")
    quantizer = _quantizer(
        targets,
        profile,
        quantize,
        calibration=calibration,
        block_size=block_size,
        symmetric=symmetric,
        mixed_precision=mixed_precision,
        ranges=ranges,
        keep_float=keep_float,
        max_error=max_error,
        integer_io=integer_io,
        image_mean=image_mean,
        image_scale=image_scale,
    )

    with (
        _opened(source, read_options(inputs, outputs, weights, signature), example_inputs) as model,
        staging(targets, [model.path, *filter(None, [model.options.weights])]) as files,
        Progress(len(targets) * (4 if verify else 3), wanted=progress) as bar,
    ):
        if biz_code is not None:
            model.metadata["biz_code"] = biz_code
        report, *others = [_convert_to(file, model, channels_last, write_options, quantizer, bar) for file in files]
        report.targets += [other.targets[0] for other in others]
        if verify:
            from nnferry.verification.check import Settings, verify_written

            typical = quantizer.first_feeds if quantizer else None
            settings = Settings(data, tolerance, channels_last, approximate, layers, typical)
            verify_written(model, [file.path for file in files], report, settings, bar)
    report.seconds = time.perf_counter() - started
    return report


def verify(
    source: FilePath,
    target: FilePath,
    *,
    inputs: Mapping[str, Any] | None = None,
    outputs: Sequence[str] | None = None,
    weights: str | Path | None = None,
    signature: str | None = None,
    io_layout: str | None = None,
    data: FilePath | Mapping[str, Any] | None = None,
    tolerance: float | None = None,
    layers: bool = False,
    progress: bool = False,
) -> Report:
    """Run a converted file, from any converter, against its source. A difference raises `VerificationError`.

    With `layers`, the report gives the error of every inner tensor whose name survives, even if the outputs agree.
    """
    from nnferry.verification.check import Settings, verify_existing

    started = time.perf_counter()
    settings = Settings(data, tolerance, _wants_channels_last(io_layout), layers=layers)
    model = Source.at(Path(source), read_options(inputs, outputs, weights, signature))
    with Progress(2, wanted=progress) as bar:
        report = verify_existing(model, Path(target), settings, bar)
    report.seconds = time.perf_counter() - started
    return report


def read_model(path: Path, options: ReadOptions) -> Graph:
    return Source.at(path, options).read()


def write_model(graph: Graph, path: Path, options: WriteOptions) -> int:
    """Optimise, lower and write a graph straight to `path`. Gives the file's operator count."""
    writer = writer_for(target_format(path))
    optimize(graph)
    writer.lower(graph, options)
    return writer.write(graph, path, options)


def _quantizer(targets: Sequence[Path], profile: str | None, mode: str | None, **options: Any) -> Quantizer | None:
    if (settings := settings_for(mode, **options)) is None:
        return None
    if profile and settings.bits < 8:
        raise UsageError(f"the {profile} profile cannot take {mode} weights; use fp16, w8 or int8")
    from nnferry.quantize.quantizer import Quantizer

    return Quantizer(settings, [target_format(path) for path in targets])


def _convert_to(
    file: StagedFile,
    source: Source,
    channels_last: bool,
    options: WriteOptions,
    quantizer: Quantizer | None,
    bar: Progress,
) -> Report:
    format, destination = target_format(file.path), file.destination
    with gc_paused(), naming(source.label):
        bar.step(f"reading {source.path.name}")
        graph = source.read()
        if channels_last:
            from nnferry.passes.io_layout import make_channels_last

            make_channels_last(graph, source.format)
        report = source.report(graph)
        if quantizer:
            quantizer.check(graph)

        bar.step(f"optimising for {destination.name}")
        optimize(graph)
        compression = quantizer(graph, format) if quantizer else None
        _mark_integer_ends(report, compression.scales if compression else {})
        writer_for(format).lower(graph, options)
        _refine_output_shapes(report, graph)

        bar.step(f"writing {destination.name}", lambda: file.size() / max(report.bytes, 1))
        with writing(destination):
            ops = writer_for(format).write(graph, file.path, options)
            side_files = [str(destination.with_name(side.name)) for side in file.side_files()]
            report.targets.append(
                TargetReport(str(destination), format, file.size(), ops, side_files, graph.notes, None, compression)
            )
    return report


def _mark_integer_ends(report: Report, names: Container[str]) -> None:
    for ends in (report.inputs, report.outputs):
        ends[:] = [replace(end, dtype="int8") if end.name in names else end for end in ends]


def _refine_output_shapes(report: Report, graph: Graph) -> None:
    """Optimisation may settle sizes that were unknown on reading."""
    lowered = dict(zip(graph.output_names, graph.outputs, strict=True))
    for position, output in enumerate(report.outputs):
        if "?" in output.shape and lowered[output.name].rank == len(output.shape):
            shape = describe(lowered[output.name], output.name).shape
            report.outputs[position] = type(output)(output.name, output.dtype, shape)


@contextmanager
def _opened(source: Any, options: ReadOptions, example_inputs: Any) -> Iterator[Source]:
    if isinstance(source, str | os.PathLike):
        if example_inputs is not None:
            raise UsageError("example_inputs is for a live torch.nn.Module; give a file's shapes with inputs")
        yield Source.at(Path(source), options)
        return
    if not any(kind.__module__.startswith("torch.") for kind in type(source).__mro__):
        raise UsageError(f"the source must be a path or a torch.nn.Module, not {type(source).__name__}")
    import tempfile

    from nnferry.formats.torch.live import export_module

    with tempfile.TemporaryDirectory(prefix="nnferry-") as folder:
        path = export_module(source, example_inputs, options.inputs, Path(folder))
        yield Source(path, "torch", options, type(source).__name__)


def _target_paths(target: FilePath | Sequence[FilePath]) -> list[Path]:
    given = [target] if isinstance(target, str | os.PathLike) else target
    if not isinstance(given, Sequence) or not given or not all(isinstance(item, str | os.PathLike) for item in given):
        raise UsageError(f"the target must be a path or a list of paths, not {target!r}")
    return [Path(item) for item in given]


def _wants_channels_last(io_layout: str | None) -> bool:
    if io_layout not in (None, *IO_LAYOUTS):
        raise UsageError(f"the layout must be {' or '.join(IO_LAYOUTS)}, not {io_layout!r}")
    return io_layout == "nhwc"


def _write_options(targets: Sequence[Path], approximate: bool, external: bool, profile: str | None) -> WriteOptions:
    formats = [target_format(path) for path in targets]
    if profile not in (None, *PROFILES):
        raise UsageError(f"the profile must be {' or '.join(PROFILES)}, not {profile!r}")
    if profile and "tflite" not in formats:
        raise UsageError(f"the {profile} profile is for .tflite outputs, and there is none")
    return WriteOptions(approximate=approximate, external_weights=external, profile=profile)
