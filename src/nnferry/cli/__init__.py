"""The command line. Each subcommand is a module with `register(commands)`, and imports the converter only to run."""

from __future__ import annotations

import argparse
import gc
import importlib
import io
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from nnferry.cli.arguments import Formatter
from nnferry.cli.output import print_json, warn
from nnferry.errors import Error, UsageError, VerificationError

COMMANDS = ("convert", "verify", "inspect", "bench", "ops", "mnnconvert")

REFUSED = 1
WRONG_USAGE = 2
INTERNAL_FAULT = 70
INTERRUPTED = 130
PIPE_CLOSED = 141

_EXAMPLES = """examples:
  nnferry convert model.onnx -o model.mnn -o model.tflite
  nnferry convert model.pt -o model.mnn --input image:1x3x224x224
  nnferry verify model.onnx model.mnn --data inputs.npz
  nnferry inspect model.onnx --html model.html
  nnferry bench model.onnx model.mnn model.tflite
  nnferry ops --from onnx

exit status: 0 done, 1 refused or verification failed, 2 wrong usage"""


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a name may not fit the terminal's encoding
    arguments = _parser().parse_args(argv)
    try:
        with _termination_as_interrupt():
            status: int = arguments.run(arguments)
            sys.stdout.flush()
        return status
    except Error as error:
        return _refusal(error, as_json=getattr(arguments, "json", False))
    except KeyboardInterrupt:
        with suppress(OSError):  # the terminal may be gone
            warn("interrupted", label="nnferry")
        return INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the last flush would fail too
        return PIPE_CLOSED
    except Exception:
        import traceback

        request = "Please report it, with the lines above, the command, and the model if you can share it."
        warn(f"a fault in nnferry itself\n{traceback.format_exc()}nnferry {_version()}. {request}", "internal error")
        return INTERNAL_FAULT
    finally:
        if argv is None:  # the process is ending, and Python would spend longer collecting than we did converting
            gc.freeze()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="nnferry",
        description="Convert a trained neural network to MNN, TFLite, Circle, ONNX or ncnn, and prove it.",
        epilog=_EXAMPLES,
        formatter_class=Formatter,
    )
    parser.add_argument("--version", action=_ShowVersion, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name in COMMANDS:
        importlib.import_module(f"{__name__}.{name}").register(commands)
    return parser


def _refusal(error: Error, *, as_json: bool) -> int:
    if as_json:
        report = error.report if isinstance(error, VerificationError) else None
        print_json({**(report.as_dict() if report else {}), "error": str(error), "error_type": type(error).__name__})
    warn(str(error), label="error")
    return WRONG_USAGE if isinstance(error, UsageError) else REFUSED


@contextmanager
def _termination_as_interrupt() -> Iterator[None]:
    """So that `kill`, a time limit and a closed terminal clean up as Ctrl-C does. `nohup` keeps its meaning."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    endings = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
    earlier = {number: handler for number in endings if (handler := signal.getsignal(number)) != signal.SIG_IGN}

    def interrupt(*_: object) -> None:
        for number in earlier:  # a closed terminal sends two, and the second must not break off the clean-up
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    try:
        for number in earlier:
            signal.signal(number, interrupt)
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


class _ShowVersion(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *rest: Any, **options: Any) -> None:
        print(f"nnferry {_version()}")
        parser.exit()


def _version() -> str:
    from importlib import metadata

    try:
        return metadata.version("nnferry")
    except metadata.PackageNotFoundError:
        return "(not installed)"
