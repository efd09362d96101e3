"""nnferry bench"""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from nnferry.cli.arguments import Commands, add_command, parse_inputs
from nnferry.cli.output import print_json, show, warn

if TYPE_CHECKING:
    from nnferry.bench import Timing

_EXAMPLES = """
  nnferry bench model.onnx model.mnn model.tflite
  nnferry bench float.tflite dynamic.tflite --input ids:1x128 --threads 4"""

_LISTED_OPERATORS = 5


def register(commands: Commands) -> None:
    parser = add_command(commands, "bench", run, "time models on their own runtimes, side by side", _EXAMPLES)
    parser.usage = "%(prog)s FILE [FILE ...] [options]"
    add = parser.add_argument
    add("files", nargs="+", type=Path, metavar="FILE", help="a model in any format that nnferry reads")
    add("--input", action="append", default=[], metavar="NAME:SHAPE[:DTYPE]", help="run with this shape (repeatable)")
    add("--signature", metavar="KEY", help="the signature of SavedModel and TFLite files")
    add("--threads", type=int, default=1, metavar="N", help="for each runtime (default: 1)")
    add("--seconds", type=float, default=2, metavar="S", help="how long to time each file (default: 2)")


def run(arguments: argparse.Namespace) -> int:
    from nnferry.bench import bench
    from nnferry.source import read_options

    options = read_options(parse_inputs(arguments.input), signature=arguments.signature)
    timings = bench(arguments.files, options, arguments.threads, arguments.seconds)
    if arguments.json:
        print_json({"threads": arguments.threads, "files": list(map(asdict, timings))})
    else:
        show(_lines(timings, arguments.threads))
    if len({tuple(sorted(tuple(sorted(shape)) for shape in each.inputs.values())) for each in timings}) > 1:
        warn("the files ran on inputs of different sizes; choose them with --input")
    return 0


def _lines(timings: Sequence[Timing], threads: int) -> Iterator[str]:
    from nnferry.cli.summary import format_size, table

    rows = [("file", "runtime", "latency", "10% to 90%", "ratio", "peak memory", "size")]
    for each in timings:
        spread, ratio = "{:.3g} to {:.3g}".format(*each.spread_ms), f"{each.latency_ms / timings[0].latency_ms:.2f}"
        figures = (f"{each.latency_ms:.3g} ms", spread, ratio, f"{each.peak_mb:.0f} MB", format_size(each.bytes))
        rows.append((each.path, each.runtime, *figures))
    yield from table(rows)
    for shapes in dict.fromkeys(", ".join(f"{name} {list(x)}" for name, x in each.inputs.items()) for each in timings):
        yield f"on {threads} thread{'s' * (threads > 1)}, with {shapes or 'no inputs'}"
    for each in timings:
        total = sum(each.operator_types.values())
        if total:
            kinds = list(each.operator_types.items())[:_LISTED_OPERATORS]
            yield f"{each.path}: {', '.join(f'{kind} {time / total:.0%}' for kind, time in kinds)}; the slowest are"
            slowest = each.slowest_operators[:_LISTED_OPERATORS]
            yield from table([(f"{op['milliseconds']:.3g} ms", str(op["type"]), str(op["name"])) for op in slowest], 2)
