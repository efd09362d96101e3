"""nnferry inspect"""

from __future__ import annotations

import argparse
import textwrap
from collections.abc import Iterator
from typing import TYPE_CHECKING

import nnferry
from nnferry.cli.arguments import Commands, add_command, add_source_options, source_options
from nnferry.cli.output import print_json, show
from nnferry.cli.page import add_html_option, page_file
from nnferry.formats import format_named

if TYPE_CHECKING:
    from nnferry.inspection.facts import Inspection

_EXAMPLES = """
  nnferry inspect model.onnx
  nnferry inspect model.pt --input image:1x3x224x224 --html model.html"""

_LISTED_TYPES = 18
_LISTED_TENSORS = 3
_WIDTH = 76


def register(commands: Commands) -> None:
    parser = add_command(commands, "inspect", run, "show what a model holds, and what blocks each target", _EXAMPLES)
    parser.usage = "%(prog)s MODEL [options]"
    parser.add_argument("source", metavar="MODEL", help="a model in any format that nnferry reads")
    add_html_option(parser)
    add_source_options(parser)


def run(arguments: argparse.Namespace) -> int:
    with page_file(arguments) as write_page:
        found = nnferry.inspect(arguments.source, **source_options(arguments))
        write_page(found, list(inspection_lines(found)), None)
    if arguments.json:
        print_json(found.as_dict())
    else:
        show(inspection_lines(found))
    return 0


def inspection_lines(found: Inspection) -> Iterator[str]:
    from nnferry.cli.summary import format_size, summary_lines, table
    from nnferry.inspection.wording import format_count, format_type

    yield from summary_lines(
        nnferry.Report(found.source, found.format, found.bytes, found.ops, found.inputs, found.outputs)
    )
    if found.parameters is not None:
        yield f"parameters: {format_count(found.parameters)}"
        yield f"multiply-accumulates: {format_count(found.multiply_accumulates)}"
        counts = [f"{kind}\N{NO-BREAK SPACE}{count}" for kind, count in found.op_counts.items()]
        counts[_LISTED_TYPES:] = [f"and {len(counts) - _LISTED_TYPES} more"] if len(counts) > _LISTED_TYPES else []
        yield "operators that compute at run time:"
        yield from (f"  {line}".replace("\N{NO-BREAK SPACE}", " ") for line in textwrap.wrap(", ".join(counts), _WIDTH))
    for title, is_weight in (("largest weights:", True), ("largest computed tensors:", False)):
        listed = [large for large in found.largest_tensors if large.is_weight == is_weight][:_LISTED_TENSORS]
        yield from [title] if listed else []
        yield from table([(format_size(t.bytes), format_type(t.tensor), t.tensor.name) for t in listed], indent=2)
    for blocker in dict.fromkeys(found.blockers.values()):
        targets = ", ".join(
            format_named(target).title for target, reason in found.blockers.items() if reason == blocker
        )
        yield f"converts to {targets}" if blocker is None else f"blocked for {targets}:"
        yield from (f"  {line}" for line in (blocker or "").splitlines())
    yield from (f"note: {note}" for note in found.notes)
