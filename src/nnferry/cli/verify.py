"""nnferry verify"""

from __future__ import annotations

import argparse
import functools

import nnferry
from nnferry.cli.arguments import (
    Commands,
    add_command,
    add_source_options,
    add_verification_options,
    source_options,
    verification_options,
)
from nnferry.cli.page import add_html_option, with_page
from nnferry.errors import VerificationError
from nnferry.options import IO_LAYOUTS

_EXAMPLES = """
  nnferry verify model.onnx model.mnn
  nnferry verify model.onnx model.tflite --data inputs.npz --layers"""


def register(commands: Commands) -> None:
    parser = add_command(commands, "verify", run, "run a converted file against its source", _EXAMPLES)
    parser.usage = "%(prog)s SRC OUT [options]"
    parser.add_argument("source", metavar="SRC", help="the source model")
    parser.add_argument("target", metavar="OUT", help="the converted file, from nnferry or another converter")
    add_html_option(parser)
    add_source_options(parser)
    group = add_verification_options(parser)
    group.add_argument("--io-layout", choices=IO_LAYOUTS, help="nhwc: the file's images are channels-last")
    group.add_argument("--layers", action="store_true", help="list the error of every inner tensor")


def run(arguments: argparse.Namespace) -> int:
    from nnferry.cli.summary import print_report

    check = functools.partial(
        nnferry.verify,
        arguments.source,
        arguments.target,
        **source_options(arguments),
        io_layout=arguments.io_layout,
        **verification_options(arguments),
        layers=arguments.layers or bool(arguments.html),
        progress=True,
    )
    try:
        report = with_page(arguments, check)
    except VerificationError as error:
        if error.report is not None and not arguments.json:
            print_report(error.report, as_json=False, layers=arguments.layers)
        raise
    print_report(report, as_json=arguments.json, layers=arguments.layers)
    checks = [target.verification for target in report.targets]
    was_run = all(check and (check.outputs or check.language) for check in checks)
    return 0 if was_run else 1
