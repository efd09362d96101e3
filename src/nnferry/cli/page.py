"""The option --html."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from nnferry.cli.arguments import source_options
from nnferry.errors import UsageError, VerificationError

if TYPE_CHECKING:
    from nnferry.inspection.facts import Inspection
    from nnferry.report import Report


def add_html_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--html", metavar="FILE", help="also write a page with the graph and each layer's figures")


@contextmanager
def page_file(arguments: argparse.Namespace) -> Iterator[Callable[[Inspection, Sequence[str], Report | None], None]]:
    """A function that writes the page, if one is wanted. A bad place for it is refused before any work."""
    if not arguments.html:
        yield lambda found, summary, report: None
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

        def write(found: Inspection, summary: Sequence[str], report: Report | None) -> None:
            with writing(path):
                file.path.write_text(render_page(found, summary, report), "utf-8")

        yield write


def with_page(arguments: argparse.Namespace, run: Callable[[], Report]) -> Report:
    """Convert or verify, and write the page: also when verification fails, since it then shows where."""
    if not arguments.html:
        return run()
    from nnferry.cli.summary import summary_lines
    from nnferry.inspection.survey import measure
    from nnferry.source import Source, read_options

    failure = None
    with page_file(arguments) as write:
        try:
            report = run()
        except VerificationError as error:
            if error.report is None:
                raise
            report, failure = error.report, error
        source = Source.at(Path(arguments.source), read_options(**source_options(arguments)))
        write(measure(source, source.read()), [*summary_lines(report), *([str(failure)] if failure else [])], report)
    if failure:
        raise failure
    return report
