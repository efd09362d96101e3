"""The option --html."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nnferry.cli.arguments import source_options
from nnferry.errors import Error, UsageError, VerificationError
from nnferry.options import pixel_options

if TYPE_CHECKING:
    from nnferry.report import Report


def add_html_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--html", metavar="FILE", help="also write a page with the graph and each layer's figures")


@contextmanager
def page_file(arguments: argparse.Namespace) -> Iterator[Callable[..., None]]:
    """What writes the page, from the arguments of `render_page`. A bad place for it is refused before any work."""
    if not arguments.html:
        yield lambda *content: None
        return
    from nnferry.inspection.page import render_page
    from nnferry.support.staging import Destination, staging, writing

    path = Path(arguments.html)
    names = [
        arguments.source,
        arguments.weights,
        getattr(arguments, "target", None),
        *getattr(arguments, "targets", []),
    ]
    if path.resolve() in (Path(name).resolve() for name in names if name):
        raise UsageError(f"--html {path} would overwrite a model")
    with staging([Destination(path)], []) as (file,):

        def write(*content: Any) -> None:
            with writing(path):
                file.path.write_text(render_page(*content), "utf-8")

        yield write


def with_page(arguments: argparse.Namespace, run: Callable[[], Report]) -> Report:
    """Convert or verify, and write the page: also when verification fails, since it then shows where."""
    if not arguments.html:
        return run()
    from nnferry.cli.summary import summary_lines
    from nnferry.inspection.survey import measure
    from nnferry.source import Source, read_options

    _, camera = pixel_options(arguments.image_mean, arguments.image_scale, arguments.image_order, arguments.image_input)
    options, failure = read_options(**source_options(arguments))._replace(image_input=camera), None
    with page_file(arguments) as write:
        try:
            report = run()
        except VerificationError as error:
            if error.report is None:
                raise
            report, failure = error.report, error
        summary, written = [*summary_lines(report), *([str(failure)] if failure else [])], []
        is_unwritten = failure and hasattr(arguments, "targets")  # what lies there is then an earlier file
        for target in () if is_unwritten else report.targets:
            try:
                file = Source.at(Path(target.path), read_options())._replace(label=target.path)
                written.append(measure(file, file.read()))
            except Error as error:
                summary.append(f"{target.path} is not drawn: {error}")
        with Source.opened(Path(arguments.source), options) as source:
            write(measure(source, source.read()), summary, report, written)
    if failure:
        raise failure
    return report
