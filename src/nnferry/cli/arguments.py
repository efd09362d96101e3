"""The options that subcommands share, and the notation for an input's shape."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from nnferry.errors import UsageError
from nnferry.options import IMAGE_INPUTS, IMAGE_ORDERS

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"
Shape: TypeAlias = "tuple[int | str | None, ...]"

_DTYPE = re.compile(r"bool|float(16|32|64)?|double|u?int(8|16|32|64)")
_NOTATION = "write NAME:1x3x224x224 or NAME:N,3,H,W, with :DTYPE after it if needed (NAME::int64 is a scalar)"


class Formatter(argparse.RawDescriptionHelpFormatter):
    def __init__(self, prog: str) -> None:
        super().__init__(prog, max_help_position=32)


def add_command(
    commands: Commands, name: str, run: Callable[[argparse.Namespace], int], summary: str, examples: str
) -> argparse.ArgumentParser:
    description = f"{summary[0].upper()}{summary[1:]}."
    parser = commands.add_parser(
        name, help=summary, description=description, epilog=f"examples:{examples}", formatter_class=Formatter
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.set_defaults(run=run)
    return parser


def add_source_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading the source")
    group.add_argument(
        "--input",
        action="append",
        default=[],
        metavar="NAME:SHAPE[:DTYPE]",
        help="pin or supply a shape, as 1x3x224x224 or 1,3,224,224; a word stays dynamic; "
        "an inner tensor's name cuts the graph there (repeatable)",
    )
    group.add_argument(
        "--output",
        action="append",
        default=[],
        metavar="NAME",
        help="choose an output; an inner tensor's name cuts the graph there (repeatable)",
    )
    group.add_argument("--weights", metavar="FILE", help="the .caffemodel, when the source is a .prototxt")
    group.add_argument(
        "--signature",
        action="append",
        default=[],
        metavar="KEY",
        help="the signature of a SavedModel or TFLite source; convert writes several into one .tflite file",
    )


def source_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return {
        "inputs": parse_inputs(arguments.input),
        "outputs": arguments.output,
        "weights": arguments.weights,
        "signature": arguments.signature if len(arguments.signature) > 1 else next(iter(arguments.signature), None),
    }


def add_verification_options(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("verification")
    add = group.add_argument
    add("--data", metavar="PATH", help="real inputs: an .npz, or a folder of .npz, .npy or images")
    add("--image-mean", type=numbers, default=0.0, metavar="M[,M,M]", help="subtract this from pixels (0 to 255)")
    add("--image-scale", type=numbers, default=1.0, metavar="S[,S,S]", help="then multiply them by this, such as 1/255")
    add("--image-order", choices=IMAGE_ORDERS, default="rgb", help="the channels that the model takes (default: rgb)")
    add(
        "--image-input",
        choices=IMAGE_INPUTS,
        help="the file takes uint8 channels-last pixels, and does all that itself",
    )
    add("--tolerance", type=float, metavar="E", help="the largest error, or mean loss from quantising, to accept")
    return group


def verification_options(arguments: argparse.Namespace) -> dict[str, Any]:
    names = ("data", "image_mean", "image_scale", "image_order", "image_input", "tolerance")
    return {name: getattr(arguments, name) for name in names}


def numbers(text: str) -> list[float]:
    """Each may be a quotient."""
    quotients = [word.split("/") if "/" in word else (word, "1") for word in text.split(",")]
    try:
        return [float(numerator) / float(denominator) for numerator, denominator in quotients]
    except ZeroDivisionError:
        raise ValueError(text) from None


def parse_inputs(texts: Sequence[str]) -> dict[str, Shape | tuple[Shape, str]]:
    """A name may hold colons itself, so each text is taken apart from its end."""
    inputs: dict[str, Shape | tuple[Shape, str]] = {}
    for text in texts:
        parts = text.split(":")
        dtype = parts.pop() if _DTYPE.fullmatch(parts[-1]) else None
        name = ":".join(parts[:-1])
        if not name:
            raise UsageError(f"--input {text} needs a name and a shape: {_NOTATION}")
        if name in inputs:
            raise UsageError(f"--input {name} is given twice")
        shape = _parse_shape(parts[-1], text)
        inputs[name] = (shape, dtype) if dtype else shape
    return inputs


def _parse_shape(notation: str, text: str) -> Shape:
    notation = notation.strip("[]() ")
    words = notation.removesuffix(",").split(",") if "," in notation else re.split(r"x|(?<=\d)X(?=\d)", notation)
    sizes: list[int | str | None] = []
    for word in map(str.strip, words if notation else []):
        if word in ("?", "-1", "None"):
            sizes.append(None)
        elif word.isdecimal() or word.isidentifier():
            sizes.append(int(word) if word.isdecimal() else word)
        else:
            raise UsageError(f"--input {text}: {word!r} is neither a size nor a word; {_NOTATION}")
    return tuple(sizes)
