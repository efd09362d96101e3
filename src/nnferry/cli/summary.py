"""A report as a few lines of text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from nnferry.cli.output import print_json, show, warn
from nnferry.findings import MADE_UP, Compression, LanguageMeasures, Layer, OutputCheck, Verification
from nnferry.formats import format_named
from nnferry.report import Report, TargetReport

_MOST_ROWS = 12
_WORST_LAYERS = 5


def print_report(report: Report, *, as_json: bool, layers: bool = False) -> None:
    if as_json:
        print_json(report.as_dict())
    else:
        show(summary_lines(report, layers=layers))
    parts = [(target.path, part) for target in report.targets for part in (target.compression, target.verification)]
    warnings = [(path, text) for path, part in parts if part for text in part.warnings]
    for text in dict.fromkeys(text for _, text in warnings):
        paths = [path for path, other in warnings if other == text]
        warn(text if len(paths) == len(report.targets) else f"{', '.join(paths)}: {text}")


def summary_lines(report: Report, *, layers: bool = False) -> Iterator[str]:
    yield _heading(report.source, report.format, report.ops, report.bytes)
    sides = (("input", report.inputs), ("output", report.outputs))
    rows = [(side, item.name, item.dtype + _shape(item.shape)) for side, items in sides for item in items]
    yield from table(_abridged(rows), indent=2)
    for target in report.targets:
        yield _heading(target.path, target.format, target.ops, target.bytes)
        yield from (f"  weights in {side}" for side in target.side_files)
        yield from _needs(target)
        yield from (f"  note: {note}" for note in target.notes)
        yield from _cost(target.compression, target.bytes / max(report.bytes, 1)) if target.compression else ()
        yield from _verdict(target.verification, layers) if target.verification else ["  not verified"]


def table(rows: Sequence[Sequence[str]], indent: int = 0) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield (" " * indent + "  ".join(map(str.ljust, row, widths))).rstrip()


def format_size(count: int) -> str:
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count} bytes"


def _heading(path: str, format: str, ops: int | None, size: int) -> str:
    count = "" if ops is None else f"{ops:,} {'op' if ops == 1 else 'ops'}, "
    return f"{path} ({format_named(format).title}, {count}{format_size(size)})"


def _needs(target: TargetReport) -> Iterator[str]:
    if target.arena_bytes:
        yield f"  arena: {target.arena_bytes:,} bytes"
        methods = target.operators_to_register
        yield f"  operators to register ({len(methods)}): {', '.join(methods)}"
    elif target.oldest_runtime:
        yield f"  oldest runtime: {format_named(target.format).title} {target.oldest_runtime}"
    for axis in sorted(set(target.batch_axes.values())):
        yield f"  batch axis {axis}: {', '.join(name for name, own in target.batch_axes.items() if own == axis)}"


def _cost(cost: Compression, share: float) -> Iterator[str]:
    counts = Counter(layer.bits for layer in cost.layers)
    widths = [f"{count} at {bits} bits" for bits, count in sorted(counts.items())]
    if cost.mode == "int8":
        widths.append(f"{cost.integer_layers} on integer kernels")
    layers = f"; layers: {', '.join(widths)}" if counts else ""
    yield f"  quantised to {cost.mode}: {share:.0%} of the source's size{layers}"
    if cost.errors:
        yield f"  output error against the float model, on {cost.measured_on} (relative L2):"
        yield from table(_abridged([(name, f"{error:.2g}") for name, error in cost.errors.items()]), indent=4)
    if cost.layers:
        yield "  layers that lose most:" if cost.measured_on else "  layers whose weights lose most:"
        rows = [(layer.name, f"{layer.bits} bits", f"{layer.error:.2g}") for layer in cost.layers[:_WORST_LAYERS]]
        yield from table(rows, indent=4)
    for names, option in ((cost.kept_float, "--keep-float"), (cost.kept_for_error, "--max-error")):
        if names:
            yield f"  kept float for {option}:"
            yield from (f"    {name}" for name in names)
    for name, qparams in cost.scales.items():
        yield f"  {name} is int8, with scale {qparams.scale:.9g} and zero point {qparams.zero_point}"


def _verdict(result: Verification, layers: bool) -> Iterator[str]:
    if result.status == "verified" or (result.status == "failed" and (result.outputs or result.language)):
        word = "verified" if result.status == "verified" else "FAILED"
        yield f"  {word} on {result.runtime} against {result.reference}{_inputs(result)}"
    else:
        first, *others = result.reason.splitlines()
        yield f"  {'FAILED' if result.status == 'failed' else result.status}: {first}"
        yield from (f"    {line}" for line in others)
    if result.language:
        yield from _language(result.language)
    checks = sorted(result.outputs, key=lambda check: check.passed is not False)
    yield from table(_abridged([row for check in checks for row in _rows(check)]), indent=4)
    if layers:
        rows = [(layer.name, layer.node, _layer_error(layer)) for layer in result.layers if layer.target_name]
        yield "  inner tensors:" if rows else "  no inner tensor can be compared"
        yield from table(rows, indent=4)
    if result.divergence:
        yield from (f"  {line}" for line in str(result.divergence).splitlines())


def _language(measures: LanguageMeasures) -> Iterator[str]:
    yield f"    KL {measures.kl:.2g}, top-1 agreement {measures.top1_agreement:.1%}"
    yield f"    tokens a second on one thread: prefill {measures.prefill_rate:.0f}, decode {measures.decode_rate:.0f}"
    chats = f", and the chat template on {measures.matched_chats} of {measures.chats} chats" if measures.chats else ""
    yield f"    the tokenizer agrees on {measures.matched_texts} of {measures.texts} texts{chats}"


def _inputs(result: Verification) -> str:
    """How many samples were given, or else the shapes of the first input that differs between the made-up ones."""
    if result.measured_on != MADE_UP:
        return f", on {result.measured_on}"
    for name in result.samples[0]:
        if len(shapes := list(dict.fromkeys(_shape(sample[name]) for sample in result.samples if name in sample))) > 1:
            return f", with {name} {', '.join(shapes[:-1])} and {shapes[-1]}"
    return ""


def _rows(check: OutputCheck) -> Iterator[tuple[str, str]]:
    yield check.name, _measurement(check)
    if (measures := check.measures) is None:
        return
    figures = (
        ("top-1 agreement {:.1%}", measures.top1_agreement),
        ("top-1 accuracy {:.1%} for the source", measures.source_accuracy),
        ("{:.1%} for the file", measures.file_accuracy),
        ("cosine similarity {:.5f}", measures.cosine_similarity),
        ("matched boxes {:.1%}", measures.matched_rows),
    )
    yield "", ", ".join(text.format(figure) for text, figure in figures if figure is not None)


def _measurement(check: OutputCheck) -> str:
    if check.worst is not None and not check.remark:
        cost = f"mean loss {check.error:.2g} (worst {check.worst:.2g}; limit {check.tolerance:.2g})"
        return cost if check.deviation is None else f"{cost}, error {check.deviation:.2g} against the quantised graph"
    if check.passed is None:
        return f"not compared: {check.remark}"
    if check.error is None or (check.tolerance == 0 and check.remark):
        return check.remark
    if check.error == 0:
        return "exact"
    return f"error {check.error:.2g} ({'; '.join(filter(None, [f'tolerance {check.tolerance:.2g}', check.remark]))})"


def _layer_error(layer: Layer) -> str:
    return "the sizes differ" if layer.error is None else f"error {layer.error:.2g}"


def _shape(shape: Sequence[object]) -> str:
    return f"[{', '.join(map(str, shape))}]"


def _abridged(rows: Sequence[tuple[str, ...]]) -> Sequence[tuple[str, ...]]:
    if len(rows) <= _MOST_ROWS + 1:
        return rows
    gap = ("...", f"{len(rows) - _MOST_ROWS} more (see --json)", "")[: len(rows[0])]
    return [*rows[: _MOST_ROWS // 2], gap, *rows[-_MOST_ROWS // 2 :]]
