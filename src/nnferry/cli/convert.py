"""nnferry convert"""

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
from nnferry.cli.quantization import add_quantization_options, quantization_options
from nnferry.formats import profiles, source_titles, target_suffixes
from nnferry.options import IO_LAYOUTS

_EXAMPLES = """
  nnferry convert model.onnx -o model.mnn -o model.tflite
  nnferry convert model.onnx -o model.tflite --input x:1x3x224x224 --io-layout nhwc
  nnferry convert model.pt -o model.mnn --input ids:1xT:int64
  nnferry convert model.onnx -o model.tflite --quantize int8 --calibration samples.npz
  nnferry convert SmolLM2-135M-Instruct/ -o chat.mnnllm -o chat.litertlm --quantize w4
  nnferry convert frozen.pb -o model.onnx --output logits
  nnferry convert deploy.prototxt --weights net.caffemodel -o model.mnn"""


def register(commands: Commands) -> None:
    parser = add_command(commands, "convert", run, "convert a model, and verify the result", _EXAMPLES)
    parser.usage = "%(prog)s SRC -o OUT [-o OUT ...] [options]"
    parser.add_argument("source", metavar="SRC", help=f"an {source_titles('or')} model")
    parser.add_argument(
        "-o",
        dest="targets",
        action="append",
        required=True,
        metavar="OUT",
        help=f"a file to write: {target_suffixes('or')} (repeatable)",
    )
    add_html_option(parser)
    add_source_options(parser)

    writing = parser.add_argument_group("writing")
    writing.add_argument("--io-layout", choices=IO_LAYOUTS, help="nhwc: channels-last image inputs and outputs")
    writing.add_argument(
        "--profile", choices=profiles(), help="write a .tflite file for LiteRT's GPU accelerator, or a microcontroller"
    )
    writing.add_argument(
        "--oldest-runtime",
        action="append",
        metavar="X.Y",
        help="write only what this release runs right: MNN from 3.0, TFLite from 2.14, ncnn from 1.0.20240102",
    )
    writing.add_argument(
        "--context", type=int, metavar="N", help="the tokens that a .litertlm chat holds (default: 2048)"
    )
    writing.add_argument("--c-array", metavar="NAME.cc", help="also write the .tflite file as a C array, with NAME.h")
    writing.add_argument(
        "--no-approximate",
        dest="approximate",
        action="store_false",
        help="never use a faster kernel that is slightly different, such as the tanh GELU",
    )
    writing.add_argument(
        "--external-weights", action="store_true", help="store weights outside the model's tables even under 2 GiB"
    )

    add_quantization_options(parser)

    verification = add_verification_options(parser)
    verification.add_argument("--no-verify", dest="verify", action="store_false", help="do not run the result")


def run(arguments: argparse.Namespace) -> int:
    from nnferry.cli.summary import print_report

    convert = functools.partial(
        nnferry.convert,
        arguments.source,
        arguments.targets,
        **source_options(arguments),
        io_layout=arguments.io_layout,
        profile=arguments.profile,
        oldest_runtime=arguments.oldest_runtime,
        context=arguments.context,
        c_array=arguments.c_array,
        approximate=arguments.approximate,
        external_weights=arguments.external_weights,
        **quantization_options(arguments),
        verify=arguments.verify,
        **verification_options(arguments),
        layers=bool(arguments.html),
        progress=True,
    )
    print_report(with_page(arguments, convert), as_json=arguments.json)
    return 0
