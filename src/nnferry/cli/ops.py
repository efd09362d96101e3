"""nnferry ops, and the page docs/operators.md. Both come from the registries, so neither can fall behind the code."""

from __future__ import annotations

import argparse
import shutil
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence

from nnferry.cli.arguments import Commands, add_command
from nnferry.cli.output import print_json, show
from nnferry.formats import SOURCES, TARGETS, format_named
from nnferry.formats.base import Format

_EXAMPLES = """
  nnferry ops --from onnx
  nnferry ops --to tflite"""

_HOW_TO_READ = (
    "A source's operators are read into nnferry's own operations, and those are written to the target. "
    "Whatever has no exact form, such as one attribute value or element type, is refused by name at conversion."
)
_WAYS = {
    "native": "the runtime's own kernel, wherever that is right",
    "rewritten": "the target restates it in other operations",
    "expanded": "its general expansion into simpler operations",
    "refused": "no exact form, unless its operands are constant",
}


def register(commands: Commands) -> None:
    parser = add_command(commands, "ops", run, "list the supported operators", _EXAMPLES)
    parser.add_argument("--from", dest="source", type=str.lower, choices=_names(SOURCES), help="only this source's")
    parser.add_argument("--to", dest="target", type=str.lower, choices=_names(TARGETS), help="only this target's")


def run(arguments: argparse.Namespace) -> int:
    everything = not (arguments.source or arguments.target)
    sources = source_operators(_names(SOURCES) if everything else filter(None, [arguments.source]))
    targets = target_support(_names(TARGETS) if everything else filter(None, [arguments.target]))
    if arguments.json:
        print_json({"sources": sources, "targets": targets})
    else:
        show(_text(sources, targets, min(shutil.get_terminal_size().columns, 120)))
    return 0


def source_operators(names: Iterable[str]) -> dict[str, list[str]]:
    return {name: sorted(format_named(name).reader.operators(), key=_order) for name in names}


def target_support(names: Iterable[str]) -> dict[str, dict[str, str]]:
    """For each target, how each of our operations gets there."""
    import nnferry.ops  # noqa: F401  (registers them)
    from nnferry.ir import OPS

    support: dict[str, dict[str, str]] = {}
    for name in names:
        target = format_named(name).writer.TARGET
        ways = (("native", target.kernels), ("rewritten", target.rules.ops()), ("refused", target.lacks))
        support[name] = {
            op: next((way for way, ops in ways if op in ops), "expanded" if OPS[op].expand else "refused")
            for op in sorted(OPS)
            if "." not in op and op not in ("fake_quantize", "requantize")  # these arise only while lowering
        }
    return support


def operators_page() -> str:
    lines = ["# Operators", "", "`scripts/operators.py` writes this page from the code; `nnferry ops` prints the same."]
    lines += ["", *textwrap.wrap(_HOW_TO_READ, 120)]
    for name, operators in source_operators(_names(SOURCES)).items():
        listed = textwrap.wrap(", ".join(f"`{op}`" for op in operators), 120, break_on_hyphens=False)
        lines += ["", f"## From {format_named(name).title} ({len(operators)})", "", *listed]
    targets = target_support(_names(TARGETS))
    lines += ["", "## To each target", "", *(f"- **{way}**: {meaning}." for way, meaning in _WAYS.items()), ""]
    rows = [["Operation", *(format_named(name).title for name in targets)], ["---"] * (len(targets) + 1)]
    rows += [[f"`{op}`", *(ways[op] for ways in targets.values())] for op in next(iter(targets.values()))]
    return "\n".join([*lines, *(f"| {' | '.join(row)} |" for row in rows)]) + "\n"


def _text(sources: Mapping[str, Sequence[str]], targets: Mapping[str, Mapping[str, str]], width: int) -> Iterator[str]:
    groups = {f"From {format_named(name).title} ({len(operators)}):": operators for name, operators in sources.items()}
    for name, ways in targets.items():
        for way, meaning in _WAYS.items():
            if ops := [op for op in ways if ways[op] == way]:
                groups[f"To {format_named(name).title}, {way} ({len(ops)}): {meaning}"] = ops
    for heading, names in groups.items():
        yield heading
        yield from textwrap.wrap(" ".join(names), width, initial_indent="  ", subsequent_indent="  ")
        yield ""
    yield from textwrap.wrap(_HOW_TO_READ, width)


def _names(formats: Iterable[Format]) -> list[str]:
    return [format.name for format in formats]


def _order(name: str) -> tuple[str, str]:
    return name.lower(), name
