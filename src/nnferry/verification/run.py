"""Send each file to its kind of verification: an engine's, or that of a graph's outputs."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from nnferry.errors import Error, UsageError
from nnferry.formats import ENGINES
from nnferry.ir import Model
from nnferry.options import PixelOptions, VerifyOptions
from nnferry.report import Report, TargetReport
from nnferry.samples.dataset import Dataset
from nnferry.samples.layerwise import LayerwiseRun
from nnferry.samples.text import passage_ids, prompt_feeds, windows, within_table
from nnferry.source import Source, naming
from nnferry.support.progress import Progress
from nnferry.verification.check import Written, raise_if_failed, verify_existing, verify_written
from nnferry.verification.language import EngineFile, verify_on_engine

_PROMPT_TOKENS, _LATER_TOKENS = 64, 3


def verify_conversion(
    source: Source,
    model: Model,
    written: Written,
    engine_files: Sequence[EngineFile],
    data: Dataset | str | None,
    report: Report,
    options: VerifyOptions,
    bar: Progress,
) -> None:
    """Fill in each target's verification. `model` is the source as it was read."""
    if written.drafts:
        verify_written(source, model, written, _samples(model, data), report, options, bar)
    for file in engine_files:
        _on_engine(source, model, file, data, options, bar)
    raise_if_failed(report, "nothing was written; --no-verify writes it unchecked")


def verify_file(
    source: Source, path: Path, io_layout: str | None, data: Dataset | str | None, options: VerifyOptions, bar: Progress
) -> Report:
    engine = next((format for format in ENGINES if format.suffix == path.suffix.lower()), None)
    if engine is None:
        samples = _samples(source.read(), data) if source.format.holds_language else data
        assert not isinstance(samples, str)
        return verify_existing(source, path, io_layout, samples, options, bar)
    if not source.format.holds_language:
        raise UsageError(f"{path} is a language model; its source must be the folder of a checkpoint")
    if not path.exists():
        raise Error(f"cannot read {path}: there is no such file or folder")
    bar.step(f"reading {source.path.name}")
    model = source.read()
    report = source.report(model)
    size = sum(file.stat().st_size for file in (path, *path.glob("*")) if file.is_file())
    report.targets.append(TargetReport(str(path), engine.name, size))
    _on_engine(source, model, EngineFile(path, engine, report.targets[0]), data, options, bar)
    raise_if_failed(report)
    return report


def _samples(model: Model, data: Dataset | str | None) -> Dataset | None:
    """A language model gets a prompt, and then a few tokens more with the prompt's cache."""
    graph, language = model.graph, model.language
    if isinstance(data, Dataset) or language is None:
        return data if isinstance(data, Dataset) else None
    ids = passage_ids(language) if data is None else windows(data, language, _PROMPT_TOKENS + _LATER_TOKENS, 1)[0]
    ids = within_table(graph, ids)[: _PROMPT_TOKENS + _LATER_TOKENS]
    samples = [prompt_feeds(graph, ids[:_PROMPT_TOKENS])]
    if len(graph.outputs) == len(graph.inputs) and not any(value.type.is_static for value in graph.inputs):
        run = LayerwiseRun(graph, samples, graph.outputs[1:]).finish()
        pairs = zip(graph.inputs[1:], graph.outputs[1:], strict=True)
        samples.append(prompt_feeds(graph, ids[-_LATER_TOKENS:]) | {x.name or "": run.arrays(y)[0] for x, y in pairs})
    return Dataset(samples, PixelOptions(), "verification")


def _on_engine(
    source: Source, model: Model, file: EngineFile, text: Dataset | str | None, options: VerifyOptions, bar: Progress
) -> None:
    assert not isinstance(text, Dataset)
    bar.step(f"verifying {file.path.name}")
    with naming(source.label):
        file.report.verification = verify_on_engine(source, model, file, text, options.tolerance)
